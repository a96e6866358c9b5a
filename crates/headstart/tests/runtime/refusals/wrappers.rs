//! Refusals by a model that is inside a `Fallback` or a `Hedge`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use headstart::{
    ErrorKind,
    message::Message,
    model::{Fallback, Hedge, Layered, Model, OpenAi, Request},
};
use serde_json::Value;
use tower::util::MapRequestLayer;

use super::server::*;
use crate::support::assert_has;

const ROUNDS: [Act; 12] = [Act::Dump(2_000); 12];

fn healthy(server: &Server) -> OpenAi {
    server.model(&[], |_| None).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_wrapped_model_recovers_with_as_few_refusals_as_a_bare_one() {
    type Test = fn(&Value) -> bool;
    let cases: [(Test, &str); 3] = [
        (|body| has(body, "stream_options"), "Unknown field stream_options"),
        (has_long_ids, "No."),
        (|body| size(body) > 20_000, "The prompt is too long."),
    ];
    for (test, words) in cases {
        let spare = Server::default();
        let servers: [Server; 3] = Default::default();
        let model =
            |at: usize| servers[at].model(&ROUNDS, when(test, refuse(400, words))).build().unwrap();
        let models: [Arc<dyn Model>; 3] = [
            Arc::new(model(0)),
            Arc::new(Fallback::new(model(1), healthy(&spare))),
            Arc::new(Hedge::new(model(2))),
        ];
        for (model, server) in models.into_iter().zip(&servers) {
            finishes(go(with_tools(model)), words).await;
            assert_eq!(server.refusals(), servers[0].refusals(), "{words}");
            assert_eq!(server.last(), servers[0].last(), "{words}");
        }
        assert!(servers[0].refusals() > 0 && spare.side_requests() == 0, "{words}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_spare_gets_the_request_unchanged_when_the_primary_cannot_serve_it() {
    for answer in [
        refuse(500, "The image worker has crashed."),
        refuse(429, "Request too large on tokens per min (TPM): Limit 6000, Requested 7000."),
    ] {
        let (primary, spare) = (Server::default(), Server::default());
        let model = primary.model(&[Act::Photo(4)], when(|it| images(it) > 0, answer.clone()));
        let run = go(with_tools(Fallback::new(model.build().unwrap(), healthy(&spare))));
        let (_, warnings) = finishes(run, &answer).await;
        assert_eq!((primary.refusals(), images(&spare.last()), warnings.len()), (1, 1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn when_both_models_are_down_each_gets_only_the_retries() {
    let (primary, spare) = (Server::default(), Server::default());
    let down = |it: &Server| it.model(&[], |_| Some(refuse(500, "Oops."))).build().unwrap();
    let failure = go(with_tools(Fallback::new(down(&primary), down(&spare)))).await.unwrap_err();
    assert_has(failure.to_string(), "and its fallback");
    assert_eq!((failure.kind(), primary.refusals(), spare.refusals()), (ErrorKind::Server, 6, 6));
}

/// A primary that refuses what `test` picks, and a switch that takes it down.
fn picky(
    server: &Server,
    test: fn(&Value) -> bool,
    words: &'static str,
) -> (OpenAi, Arc<AtomicBool>) {
    let switch = Arc::new(AtomicBool::new(false));
    let is_down = switch.clone();
    let rule = move |body: &Value| {
        let outage = is_down.load(Relaxed).then(|| refuse(503, "Overloaded."));
        outage.or_else(|| test(body).then(|| refuse(400, words)))
    };
    (server.model(&[Act::Dump(40)], rule).build().unwrap(), switch)
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_the_primary_refuses_is_still_offered_to_the_spare() {
    let (primary, spare) = (Server::default(), Server::default());
    let (model, is_down) =
        picky(&primary, |body| has(body, "camera"), "Invalid schema for function 'camera'.");
    let agent = with_tools(Fallback::new(model, healthy(&spare))).build().unwrap();
    finishes(agent.query("Go."), "the primary").await;
    assert_eq!(tools(&primary.last()).len(), 1);
    is_down.store(true, Relaxed);
    finishes(agent.query("Go."), "the spare").await;
    assert_eq!(tools(&spare.last()).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_spare_with_the_same_fault_gets_the_same_change() {
    let (primary, spare) = (Server::default(), Server::default());
    let (model, is_down) = picky(&primary, has_long_ids, "Invalid tool call id.");
    let second = spare.model(&[], when(has_long_ids, refuse(400, "No."))).build().unwrap();
    let session = with_tools(Fallback::new(model, second)).build().unwrap().session();
    finishes(session.send("Go."), "the primary").await;
    is_down.store(true, Relaxed);
    finishes(session.send("Again."), "the spare").await;
    assert_eq!(spare.refusals(), 1);
}

#[tokio::test(start_paused = true)]
async fn what_a_layer_has_hidden_stays_hidden_from_the_spare() {
    let (primary, spare) = (Server::default(), Server::default());
    let (model, is_down) = picky(&primary, has_long_ids, "Invalid tool call id.");
    let hide = MapRequestLayer::new(|mut request: Request| {
        Arc::make_mut(&mut request.messages)[0] = Message::user("[hidden]");
        request
    });
    let model = Layered::new(Fallback::new(model, healthy(&spare)), hide);
    let session = with_tools(model).build().unwrap().session();
    finishes(session.send("The password."), "the primary").await;
    is_down.store(true, Relaxed);
    finishes(session.send("Again."), "the spare").await;
    assert!(!has(&spare.last(), "password"));
}

#[tokio::test(start_paused = true)]
async fn what_the_spare_blocks_is_sent_to_neither_model_again() {
    let (primary, spare) = (Server::default(), Server::default());
    let failing = |it: &Server, answer| it.model(&[], when(|_| true, answer)).build().unwrap();
    let model = Fallback::new(
        failing(&primary, refuse(503, "Overloaded.")),
        failing(&spare, refuse(400, "Blocked for safety reasons.")),
    );
    let agent = with_tools(model).build().unwrap();
    for blocked in [1, 2] {
        assert_has(agent.query("Go.").await.unwrap_err().to_string(), "safety");
        assert_eq!((primary.refusals(), spare.refusals()), (1, blocked));
    }
}
