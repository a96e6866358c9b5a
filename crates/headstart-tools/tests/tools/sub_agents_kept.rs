//! Sub-agents that are kept for follow-ups.

use headstart::{
    Agent,
    message::{CallStatus::*, Message, Role},
    tool::{IntoTool, raw_tool},
};
use headstart_sim::{Fault, Sim, Turn};
use headstart_tools::SubAgent;
use serde_json::json;

use crate::{support::Call, team::*};

/// An agent that may read anything, and takes a second to repeat all that it has been told.
fn parrot() -> Agent {
    let model = Sim::from_fn(|asked| {
        let told = asked.messages().iter().filter(|message| message.role() == Role::User);
        Turn::new().first_token(secs(1)).text(told.map(Message::text).collect::<String>())
    });
    let look = raw_tool("look", "Looks.", json!({"type": "object"}), |_, _| async { Ok(()) });
    Agent::builder(model).tool(look.read_only().into_tool()).build().unwrap()
}

fn kept(agent: &Agent, max: usize) -> SubAgent {
    SubAgent::new("child", "Remembers.", agent.clone()).keep(max)
}

fn lead(tool: SubAgent) -> Agent {
    Agent::builder(obedient()).tool(tool).build().unwrap()
}

fn tell(name: &str, text: &str) -> Call {
    ("child", json!({"task": text, "name": name}))
}

#[tokio::test(start_paused = true)]
async fn follow_ups_keep_call_order_and_different_children_work_side_by_side() {
    let calls = [tell("ann", "a"), tell("ann", "b"), tell("bob", "x"), tell("ann", "c")];
    let outcome = lead(kept(&parrot(), 2)).query(plan(calls)).await.unwrap();

    assert_eq!(texts(&outcome), ["[\"ann\" is new.]\na", "ab", "[\"bob\" is new.]\nx", "abc"]);
    assert_eq!(starts(&outcome), [Some(0), Some(1), Some(0), Some(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_follow_up_waits_for_one_in_the_background() {
    let calls = [in_background(tell("ann", "a")), tell("ann", "b")];
    let outcome = lead(kept(&parrot(), 1).allow_background()).query(plan(calls)).await.unwrap();
    assert_eq!(texts(&outcome)[1], "ab");
}

#[tokio::test(start_paused = true)]
async fn a_follow_up_is_sent_once_when_the_reply_breaks() {
    let call = |text| Turn::new().call("child", tell("ann", text).1);
    let model =
        Sim::new([call("a").wait(secs(5)).fail(Fault::Disconnect), call("b"), "Done.".into()]);
    let agent = Agent::builder(model).tool(kept(&parrot(), 1)).dispatch(headstart::Dispatch::Eager);
    let outcome = perform(agent, []).await;
    assert_eq!(texts(&outcome), ["[\"ann\" is new.]\na", "ab"]);
}

#[tokio::test(start_paused = true)]
async fn children_belong_to_one_session_and_end_with_it() {
    let parrot = parrot();
    let agent = lead(kept(&parrot, 1));
    let (first, second) = (agent.session(), agent.session());
    first.send(plan([tell("ann", "a")])).await.unwrap();
    let fork = first.fork().await.unwrap();

    assert_has(second.send(plan([tell("ann", "x")])).await.unwrap().text, "new.]\nx");
    assert_has(fork.send(plan([tell("ann", "y")])).await.unwrap().text, "new.]\ny");
    assert_eq!(first.send(plan([tell("ann", "b")])).await.unwrap().text, "ab");
    agent.query(plan([tell("ann", "z")])).await.unwrap();
    let alive = async || {
        tokio::time::sleep(secs(1)).await;
        parrot.directory().sessions().len()
    };
    assert_eq!(alive().await, 3);
    first.close().await;
    assert_eq!(alive().await, 2);
    drop((second, fork));
    assert_eq!(alive().await, 0);
}

#[tokio::test(start_paused = true)]
async fn only_so_many_are_kept() {
    let session = lead(kept(&parrot(), 1)).session();
    let calls = [tell("ann", "a"), tell("bob", "x"), ("child", json!({"task": "once"}))];
    let outcome = session.send(plan(calls)).await.unwrap();
    assert_eq!(statuses(&outcome), [Finished, Failed, Finished]);
    assert_has(&texts(&outcome)[1], "beside [\"ann\"]");

    let calls = [with(tell("ann", "b"), "last", true), tell("bob", "x")];
    assert_eq!(session.send(plan(calls)).await.unwrap().text, "ab,[\"bob\" is new.]\nx");
}

#[tokio::test(start_paused = true)]
async fn a_child_takes_follow_ups_after_an_interrupt() {
    let session = lead(kept(&parrot(), 1)).session();
    let run = session.send(plan([tell("ann", "a")])).start();
    tokio::time::sleep(secs(1) / 2).await;
    session.interrupt();
    run.await.unwrap();

    session.send("Go on.").await.unwrap();
    let answer = session.send(plan([tell("ann", "b")])).await.unwrap().text;
    assert_eq!(answer, "a[The work above was interrupted.]b");
}
