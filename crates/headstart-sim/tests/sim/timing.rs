//! Time on the paused clock, and gates.

use std::time::Duration;

use futures_util::StreamExt;
use headstart::{
    ErrorKind,
    model::{Model, ModelEvent, Reply},
};
use headstart_sim::{Fault, Gate, Sim, Turn};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::support::{EVERY_WAY, go, ms, request};

async fn timed(turn: Turn) -> Vec<(Duration, ModelEvent)> {
    let start = Instant::now();
    let events = Sim::new([turn]).stream(request(&[go()]));
    events.map(|event| (start.elapsed(), event.unwrap())).collect().await
}

fn times(events: &[(Duration, ModelEvent)], wanted: fn(&ModelEvent) -> bool) -> Vec<Duration> {
    events.iter().filter(|(_, event)| wanted(event)).map(|(at, _)| *at).collect()
}

fn closes_input(event: &ModelEvent) -> bool {
    matches!(event, ModelEvent::CallInput(_, piece) if piece.ends_with('}'))
}

#[tokio::test(start_paused = true)]
async fn a_reply_keeps_to_its_schedule_without_drift() {
    // A delta takes 3.57 ms, which no timer can hit.
    let turn = Turn::new()
        .first_token(ms(500))
        .tokens_per_second(70.0)
        .delta_size(1)
        .text("x".repeat(2800))
        .call("get", json!({"a": "12345678901234567"}))
        .wait(ms(30))
        .call("put", json!({}))
        .lasting(ms(1000))
        .wait(ms(5));
    let schedule = turn.schedule();
    assert_eq!(schedule.calls(), [ms(10_600), ms(11_630)]);
    assert_eq!(schedule.end(), ms(11_635));

    let events = timed(turn).await;
    assert_eq!(events[0].0, ms(500));
    assert_eq!(times(&events, closes_input), schedule.calls());
    assert_eq!(events.last().unwrap().0, schedule.end());
}

#[tokio::test(start_paused = true)]
async fn late_stops_come_at_the_end() {
    let call = |turn: Turn| turn.call("get", json!({})).lasting(ms(100));
    let events = timed(call(call(Turn::new().late_stops()))).await;
    assert_eq!(times(&events, closes_input), [ms(100), ms(200)]);
    assert_eq!(times(&events, |event| matches!(event, ModelEvent::CallEnd(_))), [ms(200); 2]);
}

#[test]
fn a_call_with_no_input_is_complete_when_the_model_moves_on() {
    let turn = Turn::new().raw_call("get", "").wait(ms(10)).raw_call("put", "").wait(ms(10));
    assert_eq!(turn.schedule().calls(), [ms(10), ms(20)]);
    assert_eq!(turn.clone().late_stops().schedule().calls(), [ms(20), ms(20)]);
    assert_eq!(turn.fail(Fault::MaxTokens).schedule().calls(), [ms(10)]);
}

#[tokio::test(start_paused = true)]
async fn time_at_a_gate_delays_the_rest() {
    let gate = Gate::new();
    let turn = Turn::from("a").lasting(ms(10)).gate(&gate).text("b").lasting(ms(10));
    let events = tokio::spawn(timed(turn));
    gate.reached().await;
    sleep(ms(100)).await;
    gate.open();
    let texts = times(&events.await.unwrap(), |event| matches!(event, ModelEvent::Text(..)));
    assert_eq!(texts, [ms(10), ms(120)]);
}

#[tokio::test]
async fn all_that_precedes_a_gate_arrives_while_it_is_closed() {
    for via in EVERY_WAY {
        let gate = Gate::new();
        let sim = Sim::new([Turn::new().call("get", json!({"a": 1})).gate(&gate).text("After.")]);
        let client = via.connect(&sim).await;
        let mut events = client.model.stream(request(&[go()]));
        while !closes_input(&events.next().await.unwrap().unwrap()) {}

        let texts = events.filter(|e| std::future::ready(matches!(e, Ok(ModelEvent::Text(..)))));
        let rest = tokio::spawn(texts.count());
        gate.reached().await;
        assert!(!rest.is_finished(), "{via:?}");
        gate.open();
        assert_eq!(rest.await.unwrap(), 1, "{via:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_fits_after_any_event() {
    let turn = Turn::from("Hello.").call("get", json!({}));
    for events in 0..turn.schedule().events() {
        let gate = Gate::new();
        let sim = Sim::new([turn.clone().gate_after(events, &gate)]);
        let reply = tokio::spawn(Reply::read(sim.stream(request(&[go()]))));
        sleep(ms(1000)).await;
        assert!(gate.is_reached() && !reply.is_finished(), "after {events}");
        gate.open();
        assert_eq!(reply.await.unwrap().unwrap().message.blocks().len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn stalls_meet_the_deadlines_on_silence_and_progress() {
    for (fault, says) in [(Fault::Stall, "silent"), (Fault::Pings(ms(10_000)), "no progress")] {
        let sim = Sim::new([Turn::from("So").fail(fault)]);
        let error = Reply::read(sim.stream(request(&[go()]))).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert!(error.to_string().contains(says), "{error}");
    }
}
