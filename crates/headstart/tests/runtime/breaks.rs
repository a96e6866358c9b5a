//! Replies that break after a call has started, or before.

use headstart::{
    ErrorKind,
    event::Stop,
    message::{Block, CallStatus::*, Vendor, VendorRole},
    model::{
        CallStart, Model, ModelEvent, ModelEvent::*, ModelInfo, ReplyStream, Request, StopReason,
    },
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

const BREAKS: [Fault; 6] =
    [Fault::Disconnect, Fault::Eof, Fault::Error, Fault::Stall, Fault::MaxTokens, Fault::Fallback];

fn call(at: usize, tool: &str, key: &str) -> [ModelEvent; 2] {
    let start = CallStart::new(format!("c{at}"), tool);
    [ModelEvent::CallStart(at, start), CallInput(at, json!({"key": key}).to_string())]
}

fn fallback(at: usize) -> ModelEvent {
    Fallback(at, Block::Vendor(Vendor::new("other", json!({"type": "fallback"}))))
}

#[tokio::test(start_paused = true)]
async fn a_write_runs_once_and_the_next_request_shows_its_result() {
    for fault in BREAKS {
        let sim = Sim::from_fn(move |asked| match asked.calls().len() {
            0 => Turn::new().text("Writing.").write("a", 50).wait(ms(10)).fail(fault),
            _ => "Done.".into(),
        });
        let world = World::default();
        let outcome = ask(world.agent(&sim)).await;
        assert_eq!(
            (world.log(), &outcome.stop),
            (vec!["write a".into()], &Stop::Done),
            "{fault:?}"
        );
        assert_eq!(sim.requests()[1].last_results()[0].text(), "1");
        assert_eq!(outcome.messages[1].text(), "Writing.");
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn with_only_reads_started_the_attempt_is_void_and_the_request_is_sent_again() {
    for fault in [Fault::Disconnect, Fault::Eof, Fault::Error] {
        let turn = Turn::new().text("Looking.").read("a", 9000).send("b", 0).wait(ms(10));
        let (world, sim) = (World::default(), one_turn(turn.fail(fault)));
        let (events, outcome) = watch(world.agent(&sim).build().unwrap().query("Go.")).await;
        let outcome = outcome.unwrap();

        assert_eq!(world.log(), ["read a"]);
        assert_eq!(sim.requests()[0].messages(), sim.requests()[1].messages());
        let closing = ["call_finished", "call_finished", "attempt_void", "retrying"];
        assert!(kinds(&events).windows(4).any(|kinds| kinds == closing), "{events:?}");
        assert!(outcome.timeline.requests[0].void && outcome.timeline.ended <= ms(510));
        assert_eq!(outcome.messages.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn input_cut_in_a_string_never_runs_and_the_model_hears_of_it() {
    for stop in [StopReason::Done, StopReason::MaxTokens, StopReason::Paused] {
        for (is_closed, has_written) in [(true, false), (false, false), (true, true)] {
            let turn =
                if has_written { Turn::new().write("a", 0).wait(ms(1)) } else { Turn::new() };
            let turn = turn.raw_call("send", r#"{"key": "b"#).stop(stop.clone());
            let sim = one_turn(if is_closed { turn } else { turn.unclosed() });
            let world = World::default();
            ask(world.agent(&sim)).await;
            assert_eq!(world.log(), ["write a"].repeat(has_written.into()));
            assert_has(sim.requests()[1].last_user_text(), "The call to send was cut");
            assert_valid(&sim);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_that_repeats_is_bounded() {
    let sim = Sim::from_fn(|_| Turn::new().raw_call("write", "{\"k").stop(StopReason::MaxTokens));
    let agent = World::default().agent(&sim).max_retries(2).build().unwrap();
    let failure = agent.query("Go.").await.unwrap_err();
    assert_eq!((failure.kind(), sim.request_count()), (ErrorKind::Limit, 3));
    assert_has(failure.to_string(), "cut in a tool call");
}

#[tokio::test(start_paused = true)]
async fn a_call_cut_before_its_input_is_not_taken_for_one_with_none() {
    // After the reply's start and the call's, and then after the call's stop too.
    for (events, fault) in [2, 3].into_iter().flat_map(|n| BREAKS[..5].iter().map(move |f| (n, *f)))
    {
        let sim = one_turn(Turn::new().raw_call("write", "").fail_after(events, fault));
        let outcome = ask(World::default().agent(&sim)).await;
        assert!(outcome.timeline.calls.is_empty(), "{fault:?} after {events}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_ends_the_run_with_the_write_that_ran_on_record() {
    let turn = Turn::new().write("a", 100).write("a", 0).wait(ms(10)).fail(Fault::Refusal);
    let (world, sim) = (World::default(), Sim::new([turn]));
    let (events, outcome) = watch(world.agent(&sim).build().unwrap().query("Go.")).await;
    let outcome = outcome_of(outcome);
    assert_eq!((statuses(&outcome), outcome.stop), (vec![Finished, NotRun], Stop::Refusal));
    assert_eq!(world.log(), ["write a"]);
    assert_eq!(kinds(&events).iter().filter(|kind| *kind == "call_finished").count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_with_no_write_leaves_no_answer() {
    let sim = Sim::new([
        Turn::new().text("Let me look.").read("a", 0),
        Turn::new().text("Here is how to").fail(Fault::Refusal),
    ]);
    let outcome = ask_in_vain(World::default().agent(&sim)).await;
    assert_eq!((&*outcome.text, outcome.messages.len(), outcome.stop), ("", 3, Stop::Refusal));
}

#[tokio::test(start_paused = true)]
async fn an_irreversible_call_runs_after_no_ending_but_a_clean_one() {
    use StopReason::*;
    for stop in [Paused, MaxTokens, ContextFull, Refusal, Withdrawn, Other("odd".into())] {
        let turn = Turn::new().write("a", 0).send("b", 0).wait(ms(10)).stop(stop.clone());
        let (world, sim) = (World::default(), one_turn(turn));
        let ended = world.agent(&sim).compaction(None).build().unwrap().query("Go.").await;
        let outcome = ended.unwrap_or_else(|failure| failure.outcome().clone());
        assert_eq!((statuses(&outcome), world.get("b")), (vec![Finished, NotRun], 0), "{stop:?}");
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kept_reply_loses_its_unanswered_server_calls_and_its_trailing_thinking() {
    let turn = Turn::new().thinking("First.").write("a", 0).wait(ms(1));
    let turn =
        turn.server_call("s1", "web_search", json!({})).thinking("And then, at some length.");
    let events = turn.schedule().events();
    // In mid-thought, with the thought signed, and at the last moment.
    for cut in [events - 4, events - 2, events - 1] {
        let sim = one_turn(turn.clone().fail_after(cut, Fault::Disconnect));
        let outcome = ask(World::default().agent(&sim)).await;
        assert!(matches!(outcome.messages[1].blocks(), [Block::Thinking(_), Block::Call(_)]));
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_does_not_hide_trailing_thinking() {
    let metadata = Vendor::new("other", json!({})).with_role(VendorRole::Metadata);
    let (text, metadata) = (Block::text("Hm."), Block::Vendor(metadata));
    let blocks =
        [text.clone(), Block::Thinking(headstart::message::Thinking::new("So")), metadata.clone()];
    let events = (0..).zip(blocks).map(|(at, block)| ModelEvent::Block(at, block));
    let model = Raw::new(events.chain([End(StopReason::MaxTokens)]), &Sim::new(["Unused."]));
    let outcome = ask_in_vain(World::default().agent(&model)).await;
    assert_eq!(
        (outcome.messages[1].blocks(), outcome.stop),
        (&[text, metadata][..], Stop::MaxTokens)
    );
}

#[tokio::test(start_paused = true)]
async fn after_a_fallback_with_no_write_the_reply_is_read_on() {
    let turn = Turn::new().text("Looking.").thinking("Hm.").read("a", 9000).send("b", 0);
    let sim = one_turn(turn.wait(ms(10)).fallback().write("c", 0));
    let world = World::default();
    let outcome = ask(world.agent(&sim)).await;
    assert_eq!(world.log(), ["read a", "write c"]);
    let kept = outcome.messages[1].blocks();
    assert!(matches!(kept, [Block::Text(_), Block::Vendor(_), Block::Call(_)]), "{kept:?}");
    assert_has(sim.requests()[1].last_user_text(), "changed nothing: read.");
    assert_eq!((sim.request_count(), outcome.timeline.ended), (2, ms(10)));
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn a_whole_call_that_is_withdrawn_does_not_lose_the_fallback_after_it() {
    let withdrawn = |tool| call(0, tool, "a").into_iter().chain([CallCut(0)]);
    let rest =
        || [fallback(1)].into_iter().chain(call(2, "write", "b")).chain([End(StopReason::Done)]);
    for (tool, log) in
        [("read", &["read a", "write b"][..]), ("send", &["write b"]), ("write", &["write a"])]
    {
        let (world, sim) = (World::default(), Sim::new(["Done."]));
        let outcome = ask(world.agent(&Raw::new(withdrawn(tool).chain(rest()), &sim))).await;
        assert_eq!(world.log(), log);
        assert_eq!(texts(&outcome), ["1"]);
        assert!(outcome.timeline.ended < ms(10), "it waited to retry");
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_call_that_is_withdrawn_makes_the_ending_unclean() {
    let events = call(0, "send", "a").into_iter().chain([CallCut(0)]).chain(call(1, "write", "b"));
    let (world, sim) = (World::default(), Sim::new(["Done."]));
    let outcome = ask(world.agent(&Raw::new(events.chain([End(StopReason::Done)]), &sim))).await;
    assert_eq!((world.log(), outcome.messages.len()), (vec![], 2));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_breaking_event_completes_still_gets_its_answer() {
    let empty = [ModelEvent::CallStart(1, CallStart::new("c1", "read")), CallEnd(1)];
    let too_much = Text(2, "x".repeat(65 << 20));
    let events = call(0, "write", "a").into_iter().chain(empty).chain([too_much]);
    let agent = World::default().agent(&Raw::new(events, &Sim::new(["Unused."]))).build().unwrap();
    let failure = agent.query("Go.").await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::Limit);
    assert_eq!(statuses(failure.outcome()), [Finished, NotRun]);
}

#[tokio::test(start_paused = true)]
async fn a_model_that_panics_does_not_lose_the_write() {
    use futures_util::StreamExt;
    #[derive(Clone)]
    struct Panics(Raw);
    impl Model for Panics {
        fn name(&self) -> &str {
            "panics"
        }
        fn info(&self) -> ModelInfo {
            ModelInfo::default()
        }

        fn stream(&self, request: Request) -> ReplyStream {
            Box::pin(self.0.stream(request).inspect(|event| assert!(!matches!(event, Ok(Alive)))))
        }
    }
    let events = call(0, "write", "a").into_iter().chain([Alive]);
    let model = Panics(Raw::new(events, &Sim::new(["Unused."])));
    let failure = World::default().agent(&model).build().unwrap().query("Go.").await.unwrap_err();
    assert_has(failure.to_string(), "panicked");
    assert_eq!(texts(failure.outcome()), ["1"]);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_query_drops_its_reads_and_lets_its_started_writes_finish() {
    let turn = Turn::new().write("a", 100).read("b", 100).write("a", 0).wait(ms(50)).write("c", 0);
    let (world, sim) = (World::default(), one_turn(turn));
    let run = world.agent(&sim).build().unwrap().query("Go.").start();
    let session = run.session().clone();
    sleep(ms(10)).await;
    drop(run);
    sleep(ms(1000)).await;

    assert_eq!((world.log(), world.get("a")), (vec!["write a".into(), "read b".into()], 1));
    let messages = session.messages();
    let statuses: Vec<_> = messages[2].results().map(|result| result.status).collect();
    assert_eq!((statuses, sim.request_count()), (vec![Finished, Failed, NotRun], 1));
}
