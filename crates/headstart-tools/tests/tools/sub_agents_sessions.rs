//! What binds a sub-agent's work after the reply, or the run, that began it.

use headstart::{
    Agent, Budget,
    message::{Notice, Tokens, Urgency},
    session::Session,
    store::MemoryStore,
    tool::raw_tool,
};
use headstart_sim::{Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

use crate::team::*;

fn worker() -> Sim {
    Sim::from_fn(|_| Turn::new().first_token(secs(1)).text("Done.").usage(Tokens::new(0, 0)))
}

#[tokio::test(start_paused = true)]
async fn runs_that_task_results_wake_share_the_limit_on_rounds() {
    let spawn = |turn: Turn| turn.call("child", json!({"task": "Go."}));
    let model = Sim::from_fn(move |_| spawn(spawn(Turn::new().first_token(secs(1)))));
    let tool = child(Agent::builder(worker())).always_background();
    let agent = Agent::builder(model.clone()).tool(tool).max_nested_runs(3).max_rounds(5);
    let session = agent.build().unwrap().session();
    for requests in [5, 10] {
        _ = session.send("Go.").await;
        sleep(secs(60)).await;
        assert_eq!(model.request_count(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_woken_run_keeps_the_tools_and_the_budget() {
    let (model, budget) = (obedient(), Budget::new());
    let tool = child(Agent::builder(worker())).always_background();
    let agent = Agent::builder(model.clone()).tool(tool).tool(Counters::default().adder());
    let session = agent.build().unwrap().session();
    let run = session.send(plan([delegate("child", [])]));
    run.tools(["child"]).budget(budget.clone()).await.unwrap();
    session.send("Refused.").tools(["typo"]).await.unwrap_err();
    let used = budget.usage().tokens().total();
    sleep(secs(60)).await;

    assert_eq!(model.requests()[2].tool_names().len(), 1);
    assert!(budget.usage().tokens().total() > used);
}

#[tokio::test(start_paused = true)]
async fn a_child_starts_no_write_once_its_parent_is_fenced_off() {
    let (counters, store) = (Counters::default(), MemoryStore::new());
    let open = async || {
        let agent = counters.reader().tool(child(counters.writer())).store(store.clone());
        agent.build().unwrap().open("s").await.unwrap()
    };
    let stale = open().await.send(plan([delegate("child", [get("a", 10), add("a", 0)])])).start();
    sleep(secs(1)).await;
    Agent::builder(worker()).store(store.clone()).build().unwrap().delete("s").await.unwrap();

    assert_eq!(stale.await.unwrap_err().kind(), headstart::ErrorKind::Conflict);
    assert_eq!(counters.value("a"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_childs_session_does_not_fork() {
    let post = raw_tool("post", "Posts.", json!({"type": "object"}), |_, cx| async move {
        let receipt = Session::of(&cx).post(Notice::user("Why?").independent()).await?;
        Ok((receipt.urgency() == Urgency::Regular).to_string())
    });
    let model = obedient();
    let agent = Agent::builder(obedient()).tool(child(Agent::builder(model.clone()).tool(post)));
    perform(agent, [delegate("child", [("post", json!({}))])]).await;
    assert_eq!(model.requests()[1].last_results()[0].text(), "true");
}

#[tokio::test(start_paused = true)]
async fn a_kept_child_with_work_outstanding_does_not_keep_its_parent_in_memory() {
    let counters = Counters::default();
    let agent = counters.reader().tool(child(counters.writer()).keep(1)).build().unwrap();
    let session = agent.session();
    let task = delegate("child", [in_background(add("a", 50))]);
    let run = session.send(plan([with(task, "name", "ann")])).start();
    sleep(secs(1)).await;
    session.interrupt();
    run.await.unwrap();
    let id = session.id().to_owned();
    drop(session);
    sleep(secs(60)).await;
    assert!(agent.directory().get(&id).is_none());
}

#[tokio::test(start_paused = true)]
async fn deleting_a_session_deletes_its_sub_agents() {
    let (counters, store) = (Counters::default(), MemoryStore::new());
    let helper = child(counters.writer().store(store.clone()));
    let agent = counters.reader().tool(helper).store(store).build().unwrap();
    let prompt = plan([delegate("child", [add("a", 0)])]);
    agent.open("ada/1").await.unwrap().send(prompt).await.unwrap();

    assert_eq!(agent.list("ada/1", None, 9).await.unwrap().len(), 2);
    agent.delete("ada/1").await.unwrap();
    assert_eq!(agent.list("", None, 9).await.unwrap(), []);
}
