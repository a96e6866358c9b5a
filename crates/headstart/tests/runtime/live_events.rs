//! The events for a live screen, and readers that join late.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use headstart::{
    event::{Event, EventKind},
    message::{Price, Usage},
    policy::Hooks,
};
use headstart_sim::{Fault, Gate, Sim, Turn};
use serde_json::json;

use crate::support::{Calls, World, kinds, ms, one_turn, watch};

fn text(events: &[Event]) -> String {
    let piece = |event: &Event| match &event.kind {
        EventKind::TextDelta { text, .. } | EventKind::InputDelta { text, .. } => text.clone(),
        _ => String::new(),
    };
    events.iter().map(piece).collect()
}

/// The kinds of the events, with each row of deltas as one, since those may merge.
fn outline(events: &[Event]) -> Vec<String> {
    let mut kinds = kinds(events);
    kinds.dedup_by(|next, last| next == last && last.ends_with("_delta"));
    kinds
}

#[tokio::test(start_paused = true)]
async fn a_live_reader_sees_a_call_being_written_its_duration_and_each_requests_cost() {
    let sim = one_turn(Turn::new().delta_size(3).read("a", 40)).with_price(Price::new(3.0, 15.0));
    let agent = World::default().agent(&sim).build().unwrap();
    let (events, outcome) = watch(agent.query("Go.").live()).await;

    assert_eq!(
        outline(&events)[..6],
        ["run_started", "baseline", "attempt_started", "call_opened", "input_delta", "call_queued"]
    );
    assert_eq!(text(&events), format!("{}Done.", json!({"key": "a", "ms": 40})));
    let ended = kinds(&events).iter().position(|kind| kind == "call_finished").unwrap();
    let shown = json!(events[ended]);
    assert_eq!((&shown["name"], &shown["duration_ms"]), (&json!("read"), &json!(40.0)));

    let mut sum = Usage::default();
    for event in &events {
        if let EventKind::RequestCharged { usage, .. } = &event.kind {
            assert!(usage.cost().unwrap() > 0.0);
            sum += usage;
        }
    }
    assert_eq!(sum, outcome.unwrap().usage);
}

#[tokio::test(start_paused = true)]
async fn every_reader_sees_the_same_events_and_only_a_live_run_has_a_baseline() {
    for is_live in [false, true] {
        let hooked = Arc::new(Mutex::new(Vec::new()));
        let log = hooked.clone();
        let hooks = Hooks::new().on_event(move |event| log.lock().unwrap().push(event.clone()));
        let sim = one_turn(Turn::new().text("Reading.").read("a", 5));
        let session = World::default().agent(&sim).hooks(hooks).build().unwrap().session();
        let subscription = session.subscribe();
        let run = session.send("Go.");
        let own = outline(&watch(if is_live { run.live() } else { run }).await.0);
        session.close().await;

        assert_eq!(outline(&subscription.collect::<Vec<_>>().await), own);
        assert_eq!(outline(&hooked.lock().unwrap()), own);
        assert_eq!(own.contains(&"baseline".to_owned()), is_live);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_joins_in_mid_reply_gets_the_whole_run() {
    let gate = Gate::new();
    let sim = one_turn(Turn::new().text("One moment.").read("a", 5).gate(&gate).read("b", 5));
    let session = World::default().agent(&sim).build().unwrap().session();
    assert!(session.watch().is_none());
    let run = session.send("Go.").live().start();
    gate.reached().await;
    let (late, subscriber) = (session.watch().unwrap(), session.subscribe_live());
    gate.open();

    let (own, _) = watch(run).await;
    assert!(session.watch().is_none());
    let late: Vec<Event> = late.collect().await;
    session.close().await;
    for events in [late, subscriber.collect().await] {
        assert_eq!((outline(&events), text(&events)), (outline(&own), text(&own)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_joins_a_very_long_run_gets_its_history_and_the_whole_reply() {
    let gate = Gate::new();
    let reads = |round: u32| {
        (0..100).fold(Turn::new(), |turn, key| turn.read(&format!("{round}-{key}"), 0))
    };
    let last = Turn::new().text("Nearly ").gate(&gate).text("done.");
    let sim = Sim::new((0..16).map(reads).chain([last]));
    let session = World::default().agent(&sim).build().unwrap().session();
    let _run = session.send("Go.").live().start();
    gate.reached().await;
    let late = session.watch().unwrap();
    gate.open();

    let events: Vec<Event> = late.collect().await;
    assert_eq!(kinds(&events)[..3], ["run_started", "lost", "baseline"]);
    assert!(!kinds(&events)[3..].contains(&"lost".to_owned()));
    let EventKind::Baseline { messages, .. } = &events[2].kind else { unreachable!() };
    let replies = kinds(&events).iter().filter(|kind| *kind == "reply_kept").count();
    assert_eq!(messages.len() / 2 + replies, 17);
    assert!(text(&events).ends_with("Nearly done."));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn readers_that_join_from_another_thread_have_no_gap_or_repeat() {
    let answer: String = (0..2000).map(|number| format!("{number} ")).collect();
    let gate = Gate::new();
    let sim = Sim::new([Turn::new().delta_size(2).text(&answer).gate(&gate)]);
    let session = World::default().agent(&sim).build().unwrap().session();
    let _run = session.send("Count.").live().accepted().await.unwrap();
    let readers: Vec<_> = (0..200).map(|_| session.watch().unwrap()).collect();
    gate.open();
    for reader in readers {
        assert_eq!(text(&reader.collect::<Vec<_>>().await), answer);
    }
}

#[tokio::test(start_paused = true)]
async fn the_kept_reply_leaves_out_a_call_that_was_cut_after_a_write() {
    let cut = Turn::new().write("a", 0).wait(ms(10)).raw_call("read", r#"{"key": "#).unclosed();
    let agent = World::default().agent(&one_turn(cut.fail(Fault::Disconnect))).build().unwrap();
    let (events, outcome) = watch(agent.query("Go.").live()).await;

    assert_eq!(kinds(&events).iter().filter(|kind| *kind == "call_opened").count(), 2);
    let kept = events.iter().find_map(|event| match &event.kind {
        EventKind::ReplyKept { reply, .. } => Some(reply),
        _ => None,
    });
    assert_eq!(kept.unwrap().calls().count(), 1);
    assert_eq!(kept, outcome.unwrap().messages.get(1));
}
