//! Tools that run elsewhere, and the options that a suspended run hands on.

use headstart::{
    Agent, AgentBuilder, ErrorKind,
    event::Stop,
    message::{CallStatus::*, ToolResult},
    policy::{Hooks, Mode, Permissions, Verdict},
    session::Session,
    store::MemoryStore,
    tool::{ToolError, tool_fn},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;

use crate::{conversing::*, support::*};

/// A model, a world and a store that outlive each agent.
struct Service {
    world: World,
    sim: Sim,
    store: MemoryStore,
}

impl Service {
    fn new(sim: Sim) -> Self {
        Self { world: World::default(), sim, store: MemoryStore::new() }
    }

    fn agent(&self) -> AgentBuilder {
        let agent = self.world.agent(&self.sim).tool(click());
        agent.hooks(defer_sends()).store(self.store.clone())
    }

    async fn open(&self) -> Session {
        self.agent().build().unwrap().open("s").await.unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn another_process_goes_on_with_the_result_in_serial_order() {
    let turn = Turn::new().write("a", 9).op("click", "a", 0).id("c").read("a", 0).read("b", 0);
    let it = Service::new(one_turn(turn));
    let outcome = it.open().await.send("Go.").await.unwrap();
    assert_eq!(outcome.stop, Stop::Suspended);
    assert_eq!(json!(outcome.pending)[0]["is_external"], true);
    assert_eq!(it.world.log().len(), 2);

    let redact = Hooks::new().after_call(async |_, result: ToolResult| {
        Ok(ToolResult::new(&result.id, result.status, result.text().replace("secret", "***")))
    });
    let session = it.agent().hooks(redact).build().unwrap().open("s").await.unwrap();
    let (events, outcome) = watch(session.supply("c", Ok("A secret.".into()))).await;
    assert_eq!(kinds(&events)[..2], ["run_started", "call_finished"]);
    assert_eq!(texts(&outcome.unwrap()), ["1", "A ***.", "1", "0"]);
    assert_eq!(it.world.log()[2], "read a");
    assert_valid(&it.sim);
    assert!(!format!("{:?}", stored(&it.store, "s").await).contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn a_result_is_taken_once_and_errors_keep_their_kind() {
    let turn = ["x", "y", "z"].iter().fold(Turn::new(), |turn, id| turn.op("click", id, 0).id(*id));
    let it = Service::new(one_turn(turn));
    it.open().await.send("Go.").await.unwrap();
    let (one, other) = (it.open().await, it.open().await);
    one.supply("y", Err(ToolError::uncertain("The tab was closed."))).await.unwrap();
    assert_eq!(other.supply("y", Ok("".into())).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(one.supply("y", Ok("".into())).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_has(one.send("Hi.").await.unwrap_err().to_string(), "the result of call x");

    it.open().await.resolve("z", Verdict::deny("The user said no.")).await.unwrap();
    let outcome = it.open().await.supply("x", Err("No such button.".into())).await.unwrap();
    assert_eq!(statuses(&outcome), [Failed, MayHaveTakenEffect, Denied]);
}

#[tokio::test(start_paused = true)]
async fn a_result_is_no_approval_and_an_approval_is_no_result() {
    let it = Service::new(one_turn(Turn::new().op("click", "a", 0).id("c")));
    let asking = Permissions::new(Mode::Default).ask("click".parse().unwrap());
    let agent = it.agent().permissions(asking.approver(async |_| Ok(Verdict::Defer)));
    let session = agent.build().unwrap().session();
    assert!(!session.send("Go.").await.unwrap().pending[0].is_external);
    let early = session.supply("c", Ok("Clicked.".into())).await;
    assert_eq!(early.unwrap_err().kind(), ErrorKind::InvalidRequest);

    assert!(session.resolve("c", Verdict::Allow).await.unwrap().pending[0].is_external);
    let again = session.resolve("c", Verdict::Allow).await;
    assert_eq!(again.unwrap_err().kind(), ErrorKind::InvalidRequest);
    assert_eq!(texts(&session.supply("c", Ok("Clicked.".into())).await.unwrap()), ["Clicked."]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_handed_out_is_never_said_not_to_have_run() {
    let turn = Turn::new().op("click", "a", 0).send("b", 0).id("pay").write("a", 0);
    let it = Service::new(one_turn(turn.clone()));
    it.open().await.send("Go.").await.unwrap();
    let stopped = it.open().await.resolve("pay", Verdict::deny_and_stop("No.")).await.unwrap();
    assert_eq!(statuses(&stopped), [MayHaveTakenEffect, Denied, NotRun]);

    let it = Service::new(one_turn(turn));
    it.open().await.send("Go.").await.unwrap();
    let [(call, result)] = &it.open().await.rewind(0).await.unwrap().writes[..] else { panic!() };
    assert_eq!((call.name.as_str(), result.status), ("click", MayHaveTakenEffect));
}

#[tokio::test(start_paused = true)]
async fn invalid_input_and_a_sub_agents_call_suspend_nothing() {
    let child = Agent::builder(one_turn(Turn::new().op("click", "a", 0))).tool(click());
    let child = child.build().unwrap();
    let delegate = tool_fn("delegate", "Asks a helper.", move |_: Op, cx| {
        let run = child.query("Click.").within(&cx);
        async move { Ok(texts(&run.await?).concat()) }
    });
    let sim = one_turn(Turn::new().op("delegate", "a", 0).call("click", json!({})));
    let outcome = ask(Agent::builder(sim).tool(click()).tool(delegate)).await;
    assert_eq!(statuses(&outcome), [Finished, Failed]);
    assert_has(&texts(&outcome)[0], "runs elsewhere");
}

#[tokio::test(start_paused = true)]
async fn the_options_that_are_data_reach_another_process_in_format_1() {
    let turns = [Turn::new().send("a", 0).id("one"), Turn::new().send("a", 0).id("two")];
    let it = Service::new(Sim::new(turns.into_iter().chain(["Done.".into(), "Hi.".into()])));
    it.open().await.send("Go.").tools(["send"]).max_tokens(77).single_call().await.unwrap();
    it.open().await.resolve("one", Verdict::Allow).await.unwrap();
    let session = it.open().await;
    session.resolve("two", Verdict::Allow).tools(["send", "read"]).max_tokens(88).await.unwrap();
    session.send("Hi.").await.unwrap();

    let options = |asked: &headstart_sim::Conversation| {
        (asked.tool_names().len(), asked.request().max_tokens, asked.request().single_call)
    };
    let seen: Vec<_> = it.sim.requests()[1..].iter().map(options).collect();
    assert_eq!(seen, [(1, Some(77), true), (1, Some(88), true), (4, None, false)]);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_lacks_the_tool_still_takes_each_result() {
    let turn = Turn::new().op("click", "a", 0).id("one").op("click", "b", 0).id("two");
    let it = Service::new(one_turn(turn));
    it.open().await.send("Go.").await.unwrap();
    let agent = Agent::builder(it.sim.clone()).store(it.store.clone()).build().unwrap();
    let session = agent.open("s").await.unwrap();
    assert!(session.supply("one", Ok("1".into())).await.unwrap().pending[0].is_external);
    assert_eq!(texts(&session.supply("two", Ok("2".into())).await.unwrap()), ["1", "2"]);
}
