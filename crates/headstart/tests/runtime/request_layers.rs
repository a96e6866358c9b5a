//! The application's layers around requests.

use std::sync::{Arc, Mutex};

use futures_util::stream;
use headstart::{
    Agent, BoxError, ErrorKind, ModelCall, RequestService,
    model::{ModelEvent, ReplyStream, RequestKind, StopReason},
    policy::Reviewer,
};
use headstart_sim::{Sim, Turn};
use tower::{layer::layer_fn, service_fn, util::MapRequestLayer};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_layer_sees_turns_reviews_and_summaries_and_no_retry() {
    let sim = Sim::new([
        Turn::status(529),
        Turn::new().write("a", 0),
        Turn::too_long(),
        "Gist.".into(),
        "Done.".into(),
    ]);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let layer = MapRequestLayer::new(move |call: ModelCall| {
        log.lock().unwrap().push(call.request.kind);
        call
    });
    let reviewer = Reviewer::new(Sim::new(["APPROVE"]));
    ask(World::default().agent(&sim).hooks(reviewer).request_layer(layer)).await;
    let (turn, side) = (RequestKind::Turn, RequestKind::Side);
    assert_eq!(*seen.lock().unwrap(), [turn, side, turn, side, turn]);
}

#[tokio::test(start_paused = true)]
async fn a_layer_can_route_a_request_to_another_model_which_is_charged() {
    let other = Arc::new(Sim::new(["Routed."]).with_name("other"));
    let route = MapRequestLayer::new(move |mut call: ModelCall| {
        call.model = other.clone();
        call
    });
    let outcome = ask(Agent::builder(Sim::new(["Usual."])).request_layer(route)).await;
    let charged: Vec<&str> = outcome.usage.models().map(|(name, _)| name).collect();
    assert_eq!((&*outcome.text, charged), ("Routed.", vec!["other"]));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_a_layer_makes_up_is_an_attempt_and_costs_nothing() {
    let cached = layer_fn(|_: RequestService| {
        service_fn(async |_: ModelCall| {
            let events = [ModelEvent::Text(0, "Cached.".into()), ModelEvent::End(StopReason::Done)];
            Ok::<ReplyStream, BoxError>(Box::pin(stream::iter(events.map(Ok))))
        })
    });
    let outcome = ask(Agent::builder(Sim::new(["Usual."])).request_layer(cached)).await;
    assert_eq!((&*outcome.text, outcome.timeline.requests.len()), ("Cached.", 1));
    assert_eq!(outcome.usage.tokens().total(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_fails_panics_or_stalls_fails_the_run_and_says_so() {
    for how in ["failed: no quota", "panicked: oh no", "gave no reply in"] {
        let broken = layer_fn(move |_: RequestService| {
            service_fn(move |_: ModelCall| async move {
                match how {
                    "failed: no quota" => Err::<ReplyStream, BoxError>("no quota".into()),
                    "panicked: oh no" => panic!("oh no"),
                    _ => std::future::pending().await,
                }
            })
        });
        let agent = Agent::builder(Sim::new(["Usual."])).request_layer(broken).build().unwrap();
        let failure = agent.query("Go.").await.unwrap_err();
        assert_eq!(failure.kind(), ErrorKind::Hook);
        assert_has(failure.to_string(), &format!("a request layer {how}"));
    }
}
