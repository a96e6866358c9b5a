//! Asking for a `T`.

use std::collections::BTreeMap;

use headstart::{Agent, ErrorKind, event::Stop, model::StopReason};
use headstart_sim::{Sim, Turn};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::support::*;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Ticket {
    title: String,
    #[schemars(range(max = 3))]
    level: u8,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Tree(Vec<Tree>);

const GOOD: &str = r#"{"title": "Down", "level": 3}"#;

#[tokio::test(start_paused = true)]
async fn the_answer_comes_after_the_tools_and_the_schema_lasts_one_run() {
    let sim = Sim::new([Turn::new().text("Looking.").read("a", 0), GOOD.into(), "Bye.".into()]);
    let session = World::default().agent(&sim).build().unwrap().session();
    let (ticket, outcome) = session.send("Triage.").answer::<Ticket>().await.unwrap();
    assert_eq!((ticket, outcome.stop), (Ticket { title: "Down".into(), level: 3 }, Stop::Done));
    session.send("Thanks.").await.unwrap();

    let has_schema = sim.requests().into_iter().map(|it| it.request().output_schema.is_some());
    assert_eq!(has_schema.collect::<Vec<_>>(), [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn any_type_is_asked_for_as_an_object() {
    async fn answer<T: JsonSchema + DeserializeOwned + 'static>(text: &str) -> T {
        let sim = Sim::new([text]);
        let run = Agent::builder(sim.clone()).build().unwrap().query("Go.");
        let (answer, _) = run.answer().await.unwrap();
        let schema = sim.requests()[0].request().output_schema.clone().unwrap();
        assert_eq!(schema.decode::<Value>().unwrap()["type"], "object");
        answer
    }
    assert_eq!(answer::<Vec<u32>>(r#"{"value": [1, 2]}"#).await, [1, 2]);
    assert_eq!(answer::<Option<Ticket>>(r#"{"value": null}"#).await, None);
    assert_eq!(answer::<u64>("\n{\"value\": 18446744073709551615}\n").await, u64::MAX);
    assert_eq!(answer::<Tree>(r#"{"value": [[]]}"#).await, Tree(vec![Tree(vec![])]));
    assert_eq!(answer::<BTreeMap<String, bool>>(r#"{"a": true}"#).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_mismatch_goes_back_with_its_reason() {
    let sim = Sim::new(["It is down.", "", r#"{"title": "Down", "level": 9}"#, GOOD]);
    let run = Agent::builder(sim.clone()).build().unwrap().query("Triage.");
    assert_eq!(run.answer::<Ticket>().await.unwrap().0.level, 3);
    assert_has(sim.requests()[3].last_user_text(), "level");
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn mismatches_are_bounded_even_with_calls_between_them() {
    let sim = Sim::from_fn(|asked| match asked.turns() % 2 {
        0 => "{}".into(),
        _ => Turn::new().read("a", 0),
    });
    let run = World::default().agent(&sim).max_retries(2).build().unwrap().query("Triage.");
    let failure = run.answer::<Ticket>().await.unwrap_err();
    assert_eq!((failure.kind(), sim.request_count()), (ErrorKind::Json, 5));
    assert_has(failure.to_string(), "title");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_stops_short_has_no_answer() {
    for (reason, stop) in
        [(StopReason::MaxTokens, Stop::MaxTokens), (StopReason::Refusal, Stop::Refusal)]
    {
        let agent =
            Agent::builder(Sim::new([Turn::new().text(GOOD).stop(reason)])).build().unwrap();
        let failure = agent.query("Triage.").answer::<Ticket>().await.unwrap_err();
        assert_eq!(failure.outcome().stop, stop);
    }
}
