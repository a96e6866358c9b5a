//! Deadlines, limits, retries, pauses and the bill.

use std::time::Duration;

use headstart::{
    Agent, AgentBuilder, ErrorKind,
    event::{EventKind, RunError, Stop},
    message::{Block, Price, Tokens, Vendor},
    model::{ModelEvent, StopReason},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;

use crate::support::*;

async fn failure(agent: AgentBuilder) -> RunError {
    agent.build().unwrap().query("Go.").await.unwrap_err()
}

fn impatient(turn: Turn) -> AgentBuilder {
    let agent = Agent::builder(Sim::new([turn])).max_retries(0);
    agent.silence_timeout(ms(100)).progress_timeout(ms(1000))
}

#[tokio::test(start_paused = true)]
async fn silence_and_a_lack_of_progress_each_have_a_deadline() {
    let begun = || Turn::new().text("So").lasting(ms(70));
    let cases = [
        (Turn::from("Late.").first_token(ms(101)), 100, "silent for 100ms"),
        (begun().fail(Fault::Stall), 170, "silent for 100ms"),
        (begun().fail(Fault::Pings(ms(150))), 170, "silent for 100ms"),
        (begun().fail(Fault::Pings(ms(90))), 1070, "no progress for 1s"),
    ];
    for (turn, at, cause) in cases {
        let failure = failure(impatient(turn)).await;
        assert_eq!(
            (failure.kind(), failure.outcome().timeline.ended),
            (ErrorKind::Timeout, ms(at))
        );
        assert_has(failure.to_string(), cause);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_that_keeps_coming_meets_no_deadline() {
    let turn = Turn::new().text("x".repeat(100)).lasting(ms(9000)).delta_size(1);
    assert_eq!(ask(impatient(turn)).await.timeline.ended, ms(9000));
}

#[tokio::test(start_paused = true)]
async fn a_reply_beyond_a_limit_fails_at_once_and_is_not_asked_for_again() {
    let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let huge = format!(r#"{{"key":"{}"}}"#, "x".repeat(16 << 20));
    let cases = [
        (Turn::new().raw_call("write", nested(10_000)), "nests deeper than 100"),
        (Turn::new().raw_call("write", huge).delta_size(1 << 20), "over 16 MiB"),
    ];
    for (turn, cause) in cases {
        let (world, sim) = (World::default(), one_turn(turn));
        let failure = failure(world.agent(&sim)).await;
        assert_eq!((failure.kind(), sim.request_count()), (ErrorKind::Limit, 1));
        assert_has(failure.to_string(), cause);
        assert!(world.log().is_empty());
    }
    let deepest = nested(99).replacen('{', r#"{"key":"a","#, 1);
    let sim = one_turn(Turn::new().raw_call("write", deepest));
    assert_eq!(texts(&ask(World::default().agent(&sim)).await), ["1"]);
}

#[tokio::test(start_paused = true)]
async fn fallbacks_without_end_are_cut_short() {
    let block = Block::Vendor(Vendor::new("other", json!({})));
    let events = (0..100).map(|at| ModelEvent::Fallback(at, block.clone()));
    let failure = failure(Agent::builder(Raw::new(events, &Sim::new(["Unused."])))).await;
    assert_has(failure.to_string(), "over 16 fallbacks");
}

/// Parsing after each delta would read 20 GB here.
#[tokio::test(start_paused = true)]
async fn long_input_arrives_whole_at_one_character_a_delta() {
    let key = "},\"é😀[".repeat(20_000);
    let (world, sim) = (World::default(), one_turn(Turn::new().write(&key, 0).delta_size(1)));
    ask(world.agent(&sim)).await;
    assert_eq!(world.get(&key), 1);
}

async fn delays(sim: &Sim) -> (Vec<Duration>, Result<Stop, ErrorKind>) {
    let (events, ended) = watch(World::default().agent(sim).build().unwrap().query("Go.")).await;
    let delays = events.into_iter().filter_map(|event| match event.kind {
        EventKind::Retrying { delay, .. } => Some(delay),
        _ => None,
    });
    (delays.collect(), ended.map(|outcome| outcome.stop).map_err(|failure| failure.kind()))
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_as_long_as_the_server_asks() {
    let sim = one_turn(Turn::status(429).retry_after(ms(42_000)));
    let outcome = ask(Agent::builder(sim)).await;
    assert_eq!(outcome.timeline.requests[1].sent, ms(42_000));

    let sim = one_turn(Turn::status(429).retry_after(Duration::from_secs(301)));
    assert_eq!(delays(&sim).await, (vec![], Err(ErrorKind::RateLimited)));
}

#[tokio::test(start_paused = true)]
async fn without_a_delay_from_the_server_the_wait_doubles() {
    let (delays, ended) = delays(&Sim::from_fn(|_| Turn::status(529))).await;
    assert_eq!((delays.len(), ended), (5, Err(ErrorKind::Server)));
    for (delay, most) in delays.into_iter().zip([500, 1000, 2000, 4000, 8000]) {
        assert!((ms(most * 3 / 4)..=ms(most)).contains(&delay), "{delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_request_is_not_sent_again() {
    for (status, kind) in [(400, ErrorKind::InvalidRequest), (401, ErrorKind::Auth)] {
        assert_eq!(delays(&one_turn(Turn::status(status))).await, (vec![], Err(kind)));
    }
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_break_draws_on_one_allowance_that_a_clean_ending_resets() {
    let breaks = [
        Turn::status(529),
        Turn::new().raw_call("write", "{").stop(StopReason::MaxTokens),
        Turn::new().write("a", 0).wait(ms(1)).fail(Fault::Disconnect),
        Turn::new().text("One moment.").stop(StopReason::Paused),
    ];
    let script = || {
        let clean = [Turn::new().read("a", 0)];
        Sim::new([&breaks[..], &clean, &breaks, &["Done.".into()]].concat())
    };
    let enough = script();
    assert_eq!(ask(World::default().agent(&enough).max_retries(4)).await.text, "Done.");
    assert_valid(&enough);

    let too_few = script();
    let failure = failure(World::default().agent(&too_few).max_retries(3)).await;
    assert_has(failure.to_string(), "too many replies in a row paused");
    assert_eq!(too_few.request_count(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_paused_turn_goes_back_as_it_is_and_server_calls_never_run_here() {
    let search = Turn::new().text("Searching.").server_call("s1", "write", json!({"key": "a"}));
    let sim = Sim::new([
        search.stop(StopReason::Paused),
        Turn::new().server_result("s1", "write", json!([])).text("Found."),
    ]);
    let world = World::default();
    let outcome = ask(world.agent(&sim)).await;
    let requests = sim.requests();
    let [_, paused] = requests[1].messages() else { panic!("{requests:?}") };
    assert!(matches!(paused.blocks(), [Block::Text(_), Block::Vendor(_)]));
    assert_eq!((world.log(), outcome.text, outcome.stop), (vec![], "Found.".into(), Stop::Done));
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_stops_short_is_kept_and_says_why() {
    let odd = || "odd".to_owned();
    for (reason, stop) in
        [(StopReason::MaxTokens, Stop::MaxTokens), (StopReason::Other(odd()), Stop::Other(odd()))]
    {
        let outcome =
            ask_in_vain(Agent::builder(Sim::new([Turn::from("Half an").stop(reason)]))).await;
        assert_eq!((&*outcome.text, outcome.stop), ("Half an", stop));
    }
}

#[tokio::test(start_paused = true)]
async fn the_bill_counts_void_attempts_and_a_failed_run_hands_it_back_with_the_history() {
    let sim = Sim::new([
        Turn::from("So").usage(Tokens::new(1000, 99)).fail(Fault::Disconnect),
        Turn::new().write("a", 0).usage(Tokens::new(1000, 50)),
        Turn::status(400),
    ]);
    let sim = sim.with_name("priced").with_price(Price::new(2.0, 10.0));
    let failure = failure(World::default().agent(&sim)).await;
    let outcome = failure.outcome();
    let bill: Vec<_> = outcome.usage.models().map(|(name, used)| (name, used.tokens)).collect();
    assert_eq!(bill, [("priced", Tokens::new(2000, 50))]);
    assert!((outcome.usage.cost().unwrap() - 0.0045).abs() < 1e-12);
    assert_eq!((texts(outcome), &outcome.stop), (vec!["1".into()], &Stop::Failed));
}

#[tokio::test(start_paused = true)]
async fn a_model_with_no_price_has_no_cost_even_if_it_counts_nothing() {
    let sim = Sim::new(["Done."]);
    let uncounted = [ModelEvent::Text(0, "Done.".into()), ModelEvent::End(StopReason::Done)];
    assert_eq!(ask(Agent::builder(Raw::new(uncounted, &sim))).await.usage.cost(), None);
    assert_eq!(ask(Agent::builder(sim)).await.usage.cost(), None);
}
