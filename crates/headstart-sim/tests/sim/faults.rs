//! Each fault, at every event.

use futures_util::StreamExt;
use headstart::{
    ErrorKind,
    message::{Block, Message, Role},
    model::{ModelEvent, StopReason},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;

use crate::support::{EVERY_WAY, FULL, Via, answers, calls, go, ms, request};

fn turn() -> Turn {
    Turn::new()
        .delta_size(5)
        .thinking("First a read.")
        .text("On it.")
        .call("get", json!({"key": "a"}))
        .raw_call("get", "")
        .call("put", json!({"key": "b"}))
}

/// A simulator whose nth reply breaks after n events, and the number of its replies.
fn breaking(turn: Turn, fault: Fault) -> (Sim, usize) {
    let events = turn.schedule().events();
    (Sim::new((0..events).map(|n| turn.clone().fail_after(n, fault))), events)
}

#[tokio::test]
async fn a_broken_stream_is_a_retryable_error() {
    let faults = [
        (Fault::Disconnect, ErrorKind::Connection),
        (Fault::Eof, ErrorKind::Connection),
        (Fault::Error, ErrorKind::Server),
    ];
    for via in EVERY_WAY {
        for (fault, kind) in faults {
            let (sim, events) = breaking(turn(), fault);
            let client = via.connect(&sim).await;
            // A reply that lacks only its terminator is whole.
            for n in 0..events - 1 {
                let error = client.go().await.unwrap_err();
                assert_eq!(error.kind(), kind, "{via:?}, {fault:?} after {n}: {error}");
                assert!(error.is_retryable());
            }
        }
    }
}

#[tokio::test]
async fn a_dropped_connection_loses_nothing_that_came_before() {
    let text = "x".repeat(4 << 20);
    for via in EVERY_WAY {
        let sim = Sim::new([Turn::new().delta_size(1 << 16).text(&text).fail(Fault::Disconnect)]);
        let client = via.connect(&sim).await;
        let events: Vec<_> = client.model.stream(request(&[go()])).collect().await;
        let size =
            |event: &_| if let Ok(ModelEvent::Text(_, text)) = event { text.len() } else { 0 };
        assert_eq!(events.iter().map(size).sum::<usize>(), text.len(), "{via:?}");
        assert!(events.last().unwrap().is_err());
    }
}

#[tokio::test]
async fn a_cut_keeps_the_calls_that_the_schedule_lists() {
    let cuts = [(Fault::MaxTokens, StopReason::MaxTokens), (Fault::Refusal, StopReason::Refusal)];
    for via in EVERY_WAY {
        for (fault, stop) in &cuts {
            let (sim, events) = breaking(turn(), *fault);
            let client = via.connect(&sim).await;
            for n in 0..events {
                let reply = client.go().await.unwrap();
                assert_eq!(reply.stop, *stop, "{via:?} after {n}");
                // The other wires have their own rule for a call with no input.
                if FULL.contains(&via) {
                    let expected = turn().fail_after(n, *fault).schedule().calls().len();
                    assert_eq!(calls(&reply).len(), expected, "{via:?} after {n}");
                }
            }
        }
    }
}

#[tokio::test]
async fn after_a_fallback_the_turn_is_given_again_and_can_be_sent_back() {
    let searched = turn().server_call("s", "web_search", json!({"query": "rain"}));
    let searched = searched.server_result("s", "web_search", json!([]));
    for via in FULL {
        for turn in [searched.clone(), searched.clone().late_stops()] {
            let (sim, events) = breaking(turn, Fault::Fallback);
            let client = via.connect(&sim).await;
            let next = via.connect(&Sim::from_fn(|_| "Done.".into())).await;
            for n in 0..events {
                let reply = client.go().await.unwrap_or_else(|e| panic!("{via:?} after {n}: {e}"));
                assert_eq!(calls(&reply), [r#"get{"key":"a"}"#, "get{}", r#"put{"key":"b"}"#]);
                let vendor =
                    reply.message.blocks().iter().filter(|b| matches!(b, Block::Vendor(_)));
                assert_eq!(vendor.count(), 3, "{via:?} after {n}: {:?}", reply.message);
                // A run leaves out text that was cut before its first word.
                let kept = reply.message.blocks().iter().filter(|b| b.as_text() != Some(""));
                let kept = Message::new(Role::Assistant, kept.cloned());
                next.ask(&[go(), kept, answers(&reply)]).await.unwrap();
            }
        }
    }
}

#[tokio::test]
async fn a_scripted_fallback_goes_on_with_other_words() {
    for via in FULL {
        let sim = Sim::new([Turn::new().call("get", json!({})).fallback().call("put", json!({}))]);
        assert_eq!(calls(&via.connect(&sim).await.go().await.unwrap()), ["put{}"]);
    }
}

#[tokio::test]
async fn a_fault_past_the_last_event_breaks_nothing() {
    let sim = Sim::new([turn().fail_after(turn().schedule().events(), Fault::Refusal)]);
    assert_eq!(Via::Process.connect(&sim).await.go().await.unwrap().stop, StopReason::Done);
}

#[tokio::test]
async fn a_status_is_the_same_error_by_every_way() {
    let statuses = [400, 401, 404, 408, 409, 413, 429, 500, 504, 529];
    let mut seen = Vec::new();
    for via in EVERY_WAY {
        let turns = statuses.map(|status| Turn::status(status).retry_after(ms(1500)));
        let client = via.connect(&Sim::new(turns.into_iter().chain([Turn::too_long()]))).await;
        let mut kinds = Vec::new();
        for status in statuses {
            let error = client.go().await.unwrap_err();
            assert_eq!((error.status(), error.retry_after()), (Some(status), Some(ms(1500))));
            kinds.push((error.kind(), error.is_retryable()));
        }
        assert_eq!(client.go().await.unwrap_err().kind(), ErrorKind::ContextTooLong);
        seen.push(kinds);
    }
    assert!(seen.iter().all(|kinds| *kinds == seen[0]), "{seen:?}");
}

#[tokio::test]
async fn pings_are_signs_of_life_on_every_wire() {
    for via in EVERY_WAY {
        let client = via.connect(&Sim::new([Turn::from("So").fail(Fault::Pings(ms(1)))])).await;
        let events = client.model.stream(request(&[go()])).map(Result::unwrap);
        let pings = events.filter(|event| std::future::ready(*event == ModelEvent::Alive));
        assert_eq!(pings.take(10).count().await, 10);
    }
}
