//! Background calls, and the tools that manage them.

use headstart::{
    Agent, AgentBuilder, Dispatch,
    message::CallStatus::*,
    store::{MemoryStore, Store},
    tool::{DynTool, raw_tool},
};
use headstart_sim::{Fault, Sim, Turn};
use headstart_tools::task_tools;
use serde_json::json;
use tokio::time::sleep;
use tower::limit::ConcurrencyLimitLayer;

use crate::{support::Call, team::*};

/// Runs until it is told to stop, and declares nothing.
fn server() -> DynTool {
    raw_tool("serve", "Serves.", json!({"type": "object"}), |_, cx| async move {
        cx.cancelled().await;
        Ok("Bye.")
    })
    .background()
}

fn agent(counters: &Counters) -> AgentBuilder {
    counters.writer().tool(server()).tools(task_tools())
}

fn serve() -> Call {
    ("serve", json!({}))
}

fn list() -> Call {
    ("list_tasks", json!({}))
}

fn wait() -> Call {
    ("wait_for_tasks", json!({}))
}

fn cancel(id: &str) -> Call {
    ("cancel_task", json!({"id": id}))
}

#[tokio::test(start_paused = true)]
async fn a_result_wakes_an_idle_session() {
    let session = agent(&Counters::default()).build().unwrap().session();
    let outcome = session.send(plan([in_background(add("a", 5))])).await.unwrap();
    assert_eq!((outcome.timeline.ended, session.tasks().len()), (secs(0), 1));

    sleep(secs(6)).await;
    let result = json!({"id": "c1", "tool": "add", "status": "finished", "output": "1"});
    assert_eq!(notices(&session.messages()), [result]);
    assert_eq!(session.messages().last().unwrap().text(), "Noted.");
    assert!(session.tasks().is_empty());
}

#[tokio::test(start_paused = true)]
async fn calls_run_beside_a_server_and_the_task_tools_keep_their_turn() {
    let setups: [fn(AgentBuilder) -> AgentBuilder; 6] = [
        |agent| agent,
        |agent| agent.dispatch(Dispatch::EagerReads),
        |agent| agent.dispatch(Dispatch::AfterMessage),
        |agent| agent.dispatch(Dispatch::Sequential),
        |agent| agent.max_concurrent_calls(1),
        |agent| agent.layer(ConcurrencyLimitLayer::new(1)),
    ];
    for setup in setups {
        let calls = [add("a", 1), list(), serve(), list(), add("a", 1), cancel("c3"), list()];
        let outcome = perform(setup(agent(&Counters::default())), calls).await;
        let texts = texts(&outcome);

        assert_eq!([&texts[1], &texts[6]], ["No task is running."; 2]);
        assert_eq!([&texts[3], &texts[4]], ["c3: serve {}", "2"]);
        assert_has(&texts[5], "Task c3 has ended");
        assert_eq!((starts(&outcome)[5], outcome.timeline.ended), (Some(2), secs(2)));
        assert_eq!(notices(&outcome.messages)[0]["output"], "Bye.");
    }
}

#[tokio::test(start_paused = true)]
async fn the_task_tools_see_a_pure_task_that_is_slow_to_start() {
    let slow_to_start = headstart::policy::Hooks::new().guard(|call| async move {
        sleep(secs((call.id() == "c1").into())).await;
        Ok(headstart::policy::Verdict::Allow)
    });
    let agent = Agent::builder(obedient()).tool(server().pure()).tools(task_tools());
    let outcome = perform(agent.hooks(slow_to_start), [serve(), list(), serve()]).await;
    assert_eq!(texts(&outcome)[1], "c1: serve {}");
}

#[tokio::test(start_paused = true)]
async fn a_conflicting_call_waits_a_bounded_time_and_then_names_the_task() {
    let calls = [
        in_background(add("a", 10)),
        in_background(add("b", 100)),
        get("a", 0),
        get("b", 0),
        get("c", 0),
    ];
    let outcome = perform(agent(&Counters::default()), calls).await;

    assert_eq!(starts(&outcome)[2..], [Some(10), None, Some(0)]);
    assert_eq!((statuses(&outcome)[3], outcome.timeline.calls[3].ended), (NotRun, secs(30)));
    assert_eq!(texts(&outcome)[2], "1");
    assert_has(&texts(&outcome)[3], "conflicts with c2");
}

#[tokio::test(start_paused = true)]
async fn later_calls_wait_for_a_wait_or_a_cancel() {
    let slow = |key| in_background(add(key, 50));
    let calls = [slow("a"), wait(), get("a", 0), slow("b"), cancel("c4"), get("b", 0)];
    let outcome = perform(agent(&Counters::default()), calls).await;

    assert_eq!([&texts(&outcome)[2], &texts(&outcome)[5]], ["1", "0"]);
    assert_eq!(outcome.timeline.ended, secs(50));
    let ends: Vec<_> = notices(&outcome.messages).iter().map(|n| n["status"].clone()).collect();
    assert_eq!(ends, ["finished", "may_have_taken_effect"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_bounded_and_tells_of_each_task() {
    for (asked, waited) in [(json!(null), 60), (json!(5), 5), (json!(1e300), 600)] {
        let wait = ("wait_for_tasks", json!({"ids": ["c2", "c3", "c9"], "timeout": asked}));
        let calls = [serve(), serve(), in_background(add("a", 1)), wait];
        let outcome = perform(agent(&Counters::default()), calls).await;

        assert_eq!(outcome.timeline.calls[3].ended, secs(waited));
        let text = &texts(&outcome)[3];
        assert_eq!(text.lines().count(), 3);
        for part in ["c3 has ended", "c2 is still running", "No task \"c9\""] {
            assert_has(text, part);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_tells_the_truth() {
    let stubborn = raw_tool("serve", "Ignores a stop.", json!({"type": "object"}), |_, _| async {
        sleep(secs(100)).await;
        Ok(())
    });
    let agent = Agent::builder(obedient()).tool(stubborn.background()).tools(task_tools());
    let outcome = perform(agent, [serve(), cancel("c1"), cancel("c9")]).await;

    assert_has(&texts(&outcome)[1], "told to stop, and has not yet");
    assert_eq!(statuses(&outcome)[2], Failed);
}

#[tokio::test(start_paused = true)]
async fn a_query_waits_a_bounded_time_then_cancels_and_says_so() {
    let counters = Counters::default();
    let calls = || [in_background(add("a", 10)), in_background(add("b", 1000))];
    let patient = || agent(&counters).task_wait_timeout(secs(20));
    let outcome = perform(patient(), calls()).await;
    assert_eq!((outcome.timeline.ended, outcome.cancelled_tasks), (secs(30), vec!["c2".into()]));

    let outcome =
        perform(counters.reader().tool(child(patient())), [delegate("child", calls())]).await;
    assert_has(outcome.text, "background work was cancelled: add.");
    sleep(secs(2000)).await;
    assert_eq!((counters.value("a"), counters.value("b")), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn only_so_many_tasks_run() {
    let calls = [serve(), cancel("c1"), serve(), serve()];
    let outcome = perform(agent(&Counters::default()).max_tasks(1), calls).await;
    assert_eq!(statuses(&outcome), [Finished, Finished, Finished, NotRun]);
    assert_has(&texts(&outcome)[3], "which is the limit");
}

#[tokio::test(start_paused = true)]
async fn a_task_starts_once_when_the_reply_breaks() {
    let input = in_background(get("a", 5)).1;
    let model = Sim::from_fn(move |asked| match asked.result_of("get", input.clone()) {
        None => Turn::new().call("get", input.clone()).wait(secs(1)).fail(Fault::Disconnect),
        Some(_) => "Done.".into(),
    });
    let outcome = perform(Agent::builder(model).tool(Counters::default().getter()), []).await;
    assert_eq!((texts(&outcome).len(), notices(&outcome.messages).len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_fails_or_panics_has_its_notice() {
    let broken = raw_tool("serve", "Breaks.", json!({"type": "object"}), |input, _| async move {
        assert!(!input.as_str().contains("panic"), "on purpose");
        Err::<(), _>("No port.".into())
    });
    let agent = Agent::builder(obedient()).tool(broken.background());
    let outcome = perform(agent, [serve(), with(serve(), "panic", true)]).await;

    let notices = notices(&outcome.messages);
    assert_eq!([&notices[0]["status"], &notices[0]["output"]], ["failed", "No port."]);
    assert_eq!(notices[1]["status"], "may_have_taken_effect");
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_the_model_is_told_which_tasks_were_lost() {
    let (counters, store, survivor) = (Counters::default(), MemoryStore::new(), MemoryStore::new());
    let session = agent(&counters).store(store.clone()).build().unwrap().open("s").await.unwrap();
    session.send(plan([in_background(add("a", 1)), serve()])).await.unwrap();
    sleep(secs(2)).await;
    // What a process that died now would leave.
    survivor
        .append("s", 0, &futures_util::TryStreamExt::try_concat(store.load("s")).await.unwrap())
        .await
        .unwrap();

    let session = agent(&counters).store(survivor).build().unwrap().open("s").await.unwrap();
    let outcome = session.send(plan([list()])).await.unwrap();
    let notices = notices(&outcome.messages);
    assert_eq!((notices.len(), &*outcome.text), (2, "No task is running."));
    assert_eq!([&notices[1]["id"], &notices[1]["status"]], ["c2", "may_have_taken_effect"]);
    assert_has(notices[1]["output"].to_string(), "lost");
    assert_eq!(counters.value("a"), 1);
}
