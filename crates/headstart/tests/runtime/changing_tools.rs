//! Tools that a hook or a toolset takes away, and classifiers that fail.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use headstart::{
    Agent, Effects,
    event::Stop,
    message::{CallStatus::*, ToolSpec},
    policy::Hooks,
    tool::{DynTool, IntoTool, Tool, ToolContext, ToolError, ToolOutput, Toolset, tool_fn},
};
use headstart_sim::{Fault, Sim, Turn};

use crate::{conversing::echo, support::*};

#[derive(Clone)]
struct Changing(Arc<Mutex<Arc<[DynTool]>>>);

impl Changing {
    fn new(tools: impl IntoIterator<Item = DynTool>) -> Self {
        Self(Arc::new(Mutex::new(tools.into_iter().collect())))
    }

    fn set(&self, tools: impl IntoIterator<Item = DynTool>) {
        *self.0.lock().unwrap() = tools.into_iter().collect();
    }
}

impl Toolset for Changing {
    fn tools(&self) -> Arc<[DynTool]> {
        self.0.lock().unwrap().clone()
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_classifier_fails_is_held_as_if_it_were_irreversible() {
    struct Unsure(World);
    impl Tool for Unsure {
        type Input = Op;

        fn spec(&self) -> ToolSpec {
            ToolSpec::of::<Op>("unsure", "Cannot tell what it touches.")
        }

        async fn classify(&self, _: &Op, _: &ToolContext) -> Result<Effects, ToolError> {
            Err("the catalogue is down".into())
        }

        async fn call(&self, _: Op, _: ToolContext) -> Result<ToolOutput, ToolError> {
            self.0.note("ran");
            Ok(().into())
        }
    }
    let world = World::default();
    let call = Turn::new().op("unsure", "a", 0).wait(ms(100));
    let agent = |turn| Agent::builder(one_turn(turn)).tool(Unsure(world.clone()));
    assert_eq!(ask_in_vain(agent(call.clone().fail(Fault::Refusal))).await.stop, Stop::Refusal);
    assert_eq!(world.log(), [""; 0]);
    assert_eq!(starts(&ask(agent(call)).await), [Some(100)]);
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_a_request_hook_removes_cannot_be_called() {
    let hooks = Hooks::new().before_request(async |mut request, _| {
        request.tools = request.tools.iter().filter(|it| it.name() != "write").cloned().collect();
        Ok(request)
    });
    let world = World::default();
    let sim = one_turn(Turn::new().write("a", 0).read("a", 0));
    let outcome = ask(world.agent(&sim).hooks(hooks)).await;
    assert_eq!((statuses(&outcome), world.log()), (vec![Failed, Finished], vec!["read a".into()]));
    assert_eq!(texts(&outcome)[0], r#"There is no tool named "write". The tools are: read, send."#);
}

#[tokio::test(start_paused = true)]
async fn a_run_goes_on_without_a_chosen_tool_that_is_withdrawn_and_narrows_its_tools_once() {
    let server = Changing::new([World::default().write().into_tool()]);
    let lists: Arc<Mutex<Vec<Arc<[ToolSpec]>>>> = Arc::default();
    let (seen, changing) = (lists.clone(), server.clone());
    let look = tool_fn("look", "Looks at the tools.", move |op: Op, cx| {
        seen.lock().unwrap().push(cx.tools().clone());
        if op.key == "withdraw" {
            changing.set([]);
        }
        async { Ok(()) }
    });
    let turns = ["first", "withdraw", "last"].map(|key| Turn::new().op("look", key, 0));
    let sim = Sim::new(turns.into_iter().chain(["Done.".into()]));
    let agent = Agent::builder(sim).tool(look).toolset(server).build().unwrap();
    assert_eq!(agent.query("Go.").tools(["look", "write"]).await.unwrap().stop, Stop::Done);
    let lists = lists.lock().unwrap();
    assert!(Arc::ptr_eq(&lists[0], &lists[1]));
    assert_eq!([lists[1].len(), lists[2].len()], [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_schema_that_is_not_valid_fails_the_build_or_in_a_toolset_every_call() {
    let world = World::default();
    let schema = serde_json::json!({"type": "object", "properties": {"key": {"type": "text"}}});
    let bad = world.read().into_tool().map_spec(|spec| spec.with_schema(schema));
    let error = Agent::builder(echo()).tool(bad.clone()).build().unwrap_err();
    assert!(error.to_string().contains("its schema is not valid"), "{error}");

    let sim = one_turn(Turn::new().read("a", 0));
    let outcome = ask(Agent::builder(sim).toolset(Changing::new([bad]))).await;
    assert!(texts(&outcome)[0].contains("its schema is not valid"), "{outcome:?}");
    assert_eq!(world.log(), [""; 0]);
}

#[test]
fn no_other_session_waits_while_a_large_toolset_is_checked() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().max_blocking_threads(1).build().unwrap().block_on(async {
        let read = World::default().read();
        let numbered = |n| read.clone().map_spec(|it| it.with_name(format!("t{n}"))).into_tool();
        let (server, sim) = (Changing::new([numbered(0)]), echo());
        let agent = Agent::builder(sim.clone()).toolset(server.clone()).build().unwrap();
        agent.query("Before.").await.unwrap();

        // Taking the only blocking thread holds the check up.
        let (release, released) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || released.recv());
        server.set((0..300).map(numbered));
        let mut first = agent.query("First.").start().into_future();
        agent.query("Meanwhile.").await.unwrap();
        assert!((&mut first).now_or_never().is_none());
        drop(release);
        first.await.unwrap();
        let offered = sim.requests().iter().map(|it| it.tool_names().len()).collect::<Vec<_>>();
        assert_eq!(offered, [1, 1, 300]);
    });
}
