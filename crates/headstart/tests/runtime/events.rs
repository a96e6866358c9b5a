//! What readers of events are promised.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use headstart::{
    Agent, AgentBuilder, Effects, Error, ToolService,
    event::{Event, EventKind, Outcome, RunError},
    message::{Price, Tokens},
    policy::{Hooks, Permissions, Verdict},
    session::{Run, Session},
    tool::{Call, DynTool, ToolContext, ToolError, tool_fn},
};
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

/// Sends its key as progress, `ms` times, and lets other calls run in between.
fn chatty() -> DynTool<Op> {
    let chat = |op: Op, cx: ToolContext| async move {
        for _ in 0..op.ms {
            cx.progress(&op.key);
            tokio::task::yield_now().await;
        }
        Ok("said")
    };
    tool_fn("chatty", "Reports progress.", chat).pure()
}

/// Reads the events only when the run is long over.
async fn read_late(agent: AgentBuilder) -> Vec<Event> {
    let run = agent.build().unwrap().query("Go.").start();
    sleep(ms(60_000)).await;
    let (events, outcome) = watch(run).await;
    assert_eq!(outcome.unwrap().timeline.ended, ms(0), "the run waited for its reader");
    events
}

fn lost(events: &[Event]) -> usize {
    let count = |event: &Event| match event.kind {
        EventKind::Lost { count, .. } => count as usize,
        _ => 0,
    };
    events.iter().map(count).sum()
}

fn progress(events: &[Event]) -> String {
    let texts = events.iter().filter_map(|event| match &event.kind {
        EventKind::CallProgress { text, .. } => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

#[tokio::test(start_paused = true)]
async fn the_order_and_the_json_of_events_are_pinned() {
    let call =
        Turn::new().op("chatty", "hi", 1).id("c1").delta_size(100).lasting(ms(10)).wait(ms(5));
    let sim = Sim::new([
        Turn::status(429).retry_after(ms(100)),
        call.usage(Tokens::new(10, 5)),
        Turn::new().text("Done.").usage(Tokens::new(20, 5)),
    ]);
    let permissions = Permissions::default().approver(|_| async { Ok(Verdict::Allow) });
    let agent = Agent::builder(sim.with_name("m").with_price(Price::new(1e6, 2e6)));
    let agent = agent.tool(chatty().untrusted()).permissions(permissions);
    // The backoff is longer than the server's wait, and random.
    let agent = agent.max_retry_delay(ms(100)).build().unwrap();
    let (events, outcome) = watch(agent.query("Go.")).await;
    let outcome = outcome.unwrap();

    let reason = json!(events[2])["reason"].clone();
    assert!(reason.is_string());
    let call = json!({"id": "c1", "name": "chatty", "input": {"key": "hi", "ms": 1}});
    let result = json!({"id": "c1", "status": "finished", "content": [{"text": {"text": "said"}}]});
    let usage = |input, output, cost: f64| json!({"m": {"tokens": Tokens::new(input, output), "cost": cost}});
    let expected = [
        (0, 0, "run_started", json!({})),
        (1, 0, "attempt_started", json!({"model": "m"})),
        (1, 0, "attempt_void", json!({"reason": reason})),
        (1, 0, "retrying", json!({"reason": reason, "delay_ms": 100.0})),
        (2, 100, "attempt_started", json!({"model": "m"})),
        (2, 100, "call_opened", json!({"index": 0, "id": "c1", "name": "chatty"})),
        (2, 110, "input_delta", json!({"index": 0, "text": call["input"].to_string()})),
        (2, 110, "call_queued", json!({"index": 0, "call": call})),
        (2, 110, "approval_requested", json!({"id": "c1"})),
        (2, 110, "call_started", json!({"id": "c1"})),
        (2, 110, "call_progress", json!({"id": "c1", "text": "hi"})),
        (2, 110, "call_finished", json!({"result": result, "name": "chatty", "duration_ms": 0.0})),
        (2, 115, "request_charged", json!({"usage": usage(10, 5, 20.0)})),
        (2, 115, "reply_kept", json!({"reply": outcome.messages[1]})),
        (3, 115, "attempt_started", json!({"model": "m"})),
        (3, 115, "text_delta", json!({"index": 0, "text": "Done."})),
        (3, 115, "block_complete", json!({"index": 0, "block": {"text": {"text": "Done."}}})),
        (3, 115, "request_charged", json!({"usage": usage(20, 5, 30.0)})),
        (3, 115, "reply_kept", json!({"reply": outcome.messages[3]})),
        (
            3,
            115,
            "run_finished",
            json!({"stop": "done", "text": "Done.", "error": null, "usage": usage(30, 10, 50.0)}),
        ),
    ];
    let expected = expected.map(|(attempt, at, kind, mut event)| {
        (event["type"], event["run"]) = (json!(kind), json!(outcome.run));
        event["session"] = json!(outcome.session);
        (event["attempt"], event["at_ms"]) = (json!(attempt), json!(f64::from(at)));
        event
    });
    assert_eq!(json!(events), Value::from(expected.to_vec()));
}

#[tokio::test(start_paused = true)]
async fn a_hook_can_tell_the_events_of_sessions_apart() {
    let (sender, seen) = std::sync::mpsc::channel();
    let hooks = Hooks::new().on_event(move |event| {
        if let EventKind::TextDelta { text, .. } = &event.kind {
            sender.send(format!("{}: {text}", event.session)).unwrap();
        }
    });
    let echo = Sim::from_fn(|asked| asked.last_user_text().into());
    let agent = Agent::builder(echo).hooks(hooks).build().unwrap();
    for (id, words) in [("ada", "One."), ("bob", "Two."), ("ada", "Three.")] {
        agent.open(id).await.unwrap().send(words).await.unwrap();
    }
    assert_eq!(Vec::from_iter(seen.try_iter()), ["ada: One.", "bob: Two.", "ada: Three."]);
}

#[tokio::test(start_paused = true)]
async fn deltas_merge_for_a_slow_reader_but_not_for_a_hook() {
    let seen = Arc::new(AtomicUsize::new(0));
    let counter = seen.clone();
    let hooks = Hooks::new().on_event(|_| panic!("one hook's fault")).on_event(move |event| {
        let is_delta = matches!(event.kind, EventKind::TextDelta { .. });
        counter.fetch_add(is_delta.into(), Ordering::Relaxed);
    });
    let sim = Sim::new([Turn::new().thinking("Hm, hm.").text("Hello, world.").delta_size(1)]);
    let events = read_late(Agent::builder(sim).hooks(hooks)).await;
    let deltas = events.iter().map(|event| json!(event)).filter(|event| event["index"].is_u64());
    let deltas: Vec<_> = deltas.filter_map(|event| event.get("text").cloned()).collect();
    assert_eq!(deltas, ["Hm, hm.", "Hello, world."]);
    assert_has(kinds(&events).join(" "), "thinking_delta block_complete text_delta block_complete");
    assert_eq!(seen.load(Ordering::Relaxed), 13);
}

#[tokio::test(start_paused = true)]
async fn too_much_text_is_dropped_and_the_loss_is_counted() {
    let sim = one_turn(Turn::new().op("chatty", &"y".repeat(1 << 16), 100));
    let events = read_late(Agent::builder(sim).tool(chatty())).await;
    // The call's input takes the room of two pieces.
    assert_eq!((progress(&events).len(), lost(&events)), (62 << 16, 38));
    assert_has(json!(events.last()).to_string(), "Done.");
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_deltas_that_cannot_merge_pushes_out_nothing_else() {
    let sim = one_turn(Turn::new().op("chatty", "a", 10_000).op("chatty", "b", 10_000));
    let events = read_late(Agent::builder(sim).tool(chatty())).await;
    assert_eq!(progress(&events).len() + lost(&events), 20_000 + 1);
    assert!(events.len() < 5000);
    let kinds = kinds(&events);
    for kind in ["call_queued", "call_started", "call_finished"] {
        assert_eq!(kinds.iter().filter(|other| *other == kind).count(), 2, "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_loses_its_oldest_events_and_keeps_the_end() {
    let turn = (0..3000).fold(Turn::new(), |turn, _| turn.op("chatty", "", 0));
    let events = read_late(Agent::builder(one_turn(turn.delta_size(100))).tool(chatty())).await;
    let kinds = kinds(&events);
    assert_eq!((kinds.len(), &*kinds[0], &*kinds[8191]), (8192, "lost", "run_finished"));
    let received = kinds.iter().filter(|kind| *kind != "lost").count();
    assert_eq!(received + lost(&events), 5 * 3000 + 10);
}

/// These hold if the file compiles.
const _: () = {
    const fn handle<T: Clone + Send + Sync + Unpin + 'static>() {}
    const fn movable<T: Send + Unpin + 'static>() {}
    const fn error<T: std::error::Error + Send + Sync + 'static>() {}
    const fn run<T: futures_core::Stream<Item = Event> + IntoFuture<IntoFuture: Send>>() {}

    handle::<(Agent, Session, Event, Outcome, Effects, Hooks, Permissions)>();
    handle::<(DynTool, Call, ToolContext, ToolService)>();
    movable::<(Run, AgentBuilder, ToolError)>();
    error::<Error>();
    error::<RunError>();
    run::<Run>();
};
