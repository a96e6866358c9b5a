//! An approval that the conversation does not wait for: how it is decided, and what keeps its order.

use headstart::{
    Agent, AgentBuilder, Effects, ErrorKind,
    event::{EventKind, Stop},
    message::CallStatus::*,
    policy::{Hooks, Permissions, Verdict},
    session::Session,
    store::MemoryStore,
    tool::{Call, ToolOutput, tool_fn},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

use crate::{conversing::*, support::*};

/// A guard that postpones every `send`.
pub(super) fn postpone_sends() -> Hooks {
    Hooks::new().guard(async |call| {
        Ok(if call.name() == "send" { Verdict::DeferAndContinue } else { Verdict::Allow })
    })
}

/// A stored session of an [`obedient`] model, whose every `send` is postponed.
pub(super) struct Desk {
    pub(super) world: World,
    pub(super) sim: Sim,
    pub(super) store: MemoryStore,
}

impl Desk {
    pub(super) fn new() -> Self {
        Self { world: World::default(), sim: obedient(), store: MemoryStore::new() }
    }

    pub(super) fn agent(&self) -> AgentBuilder {
        self.world.agent(&self.sim).hooks(postpone_sends()).store(self.store.clone())
    }

    /// The session, in a new process.
    pub(super) async fn open(&self) -> Session {
        open(self.agent()).await
    }

    /// The session, with the call `pay` pending.
    pub(super) async fn paying(&self) -> Session {
        let session = self.open().await;
        session.send("send a pay").await.unwrap();
        session
    }
}

pub(super) async fn open(agent: AgentBuilder) -> Session {
    agent.build().unwrap().open("s").await.unwrap()
}

pub(super) fn pending_ids(session: &Session) -> Vec<String> {
    session.pending().into_iter().map(|call| call.id).collect()
}

/// The one notice that has told the model how a postponed call ended.
#[track_caller]
pub(super) fn decision_in(session: &Session) -> String {
    let messages = session.messages();
    let mut notices = heard(&messages);
    notices.retain(|text| text.contains("source=\"deferred_call\""));
    let [notice] = notices[..] else { panic!("{notices:?}") };
    notice.to_owned()
}

#[tokio::test(start_paused = true)]
async fn the_conversation_goes_on_and_the_result_comes_as_a_notice() {
    let desk = Desk::new();
    let session = desk.open().await;
    let (events, outcome) = watch(session.send("send a pay")).await;
    let outcome = outcome.unwrap();
    assert_eq!((&outcome.stop, statuses(&outcome)), (&Stop::Done, vec![NotRun]));
    assert_has(&texts(&outcome)[0], "Pending");
    let [call] = &outcome.pending[..] else { panic!() };
    assert!(call.in_background);
    let is_told =
        |kind: &_| matches!(kind, EventKind::CallDeferred { call: told, .. } if told == call);
    assert_eq!(events.iter().filter(|event| is_told(&event.kind)).count(), 1);

    let outcome = session.send("read a look, write b other").await.unwrap();
    assert_eq!(texts(&outcome)[1..], ["0", "1"]);

    let staff = desk.open().await;
    assert_eq!(staff.pending(), session.pending());
    let outcome = staff.resolve("pay", Verdict::Allow).await.unwrap();
    assert_eq!((outcome.stop, &*outcome.text, outcome.pending), (Stop::Done, "Noted.", vec![]));
    assert_has(decision_in(&staff), r#""output":"1","status":"finished""#);
    assert_eq!(desk.world.log(), ["read a", "write b", "send a"]);
    assert_valid(&desk.sim);
}

#[tokio::test(start_paused = true)]
async fn an_approver_can_postpone_a_call_of_a_query() {
    let world = World::default();
    let permissions = Permissions::default()
        .ask("send".parse().unwrap())
        .approver(async |_| Ok(Verdict::DeferAndContinue));
    let run =
        world.agent(&obedient()).permissions(permissions).build().unwrap().query("send a pay");
    let session = run.session().clone();
    assert_eq!(run.await.unwrap().stop, Stop::Done);
    session.resolve("pay", Verdict::Allow).await.unwrap();
    assert_eq!(world.log(), ["send a"]);
}

#[tokio::test(start_paused = true)]
async fn it_is_decided_once_whoever_tries() {
    for other_verdict in [Verdict::Allow, Verdict::deny("No.")] {
        let desk = Desk::new();
        let (one, other) = (desk.paying().await, desk.open().await);
        let decide = async |session: &Session, verdict| {
            session.resolve("pay", verdict).await.err().map(|error| error.kind())
        };
        let raced = tokio::join!(decide(&one, Verdict::Allow), async {
            sleep(ms(5)).await;
            decide(&other, other_verdict).await
        });
        assert_eq!(raced, (None, Some(ErrorKind::Conflict)));
        assert_eq!(decide(&one, Verdict::Allow).await, Some(ErrorKind::NotFound));
        assert_eq!(decide(&desk.open().await, Verdict::Allow).await, Some(ErrorKind::NotFound));
        assert_eq!(desk.world.log(), ["send a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_does_the_write_itself_does_it_once() {
    let desk = Desk::new();
    desk.paying().await;
    let remote = || {
        let world = desk.world.clone();
        let service = tower::service_fn(move |_: Call| {
            world.note("remote");
            async { Ok::<_, headstart::BoxError>(ToolOutput::from("Sent.")) }
        });
        desk.agent().layer(tower::layer::layer_fn(move |_| service.clone()))
    };
    let (one, other) = (open(remote()).await, open(remote()).await);
    let decide = async |session: &Session| session.resolve("pay", Verdict::Allow).await.is_ok();
    assert_eq!(tokio::join!(decide(&one), decide(&other)), (true, false));
    assert_eq!(desk.world.log(), ["remote"]);
}

#[tokio::test(start_paused = true)]
async fn a_denial_is_a_notice_and_one_that_stops_asks_no_model() {
    for (verdict, stop, requests) in [
        (Verdict::deny("Too much."), Stop::Done, 3),
        (Verdict::deny_and_stop("Too much."), Stop::Denied("Too much.".into()), 2),
    ] {
        let desk = Desk::new();
        let session = desk.paying().await;
        assert_eq!(session.resolve("pay", verdict).await.unwrap().stop, stop);
        quiet().await;
        assert_eq!(desk.sim.requests().len(), requests);
        session.send("Well?").await.unwrap();
        assert_has(decision_in(&session), r#"Too much.","status":"denied""#);
        assert!(desk.world.log().is_empty() && session.pending().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn guards_and_rules_judge_the_call_when_it_runs() {
    let late_guard = Hooks::new().guard(async |_| Ok(Verdict::deny("It has shipped.")));
    let late_rule = Permissions::default().deny("send".parse().unwrap());
    let (guarded, ruled) = (Desk::new(), Desk::new());
    for (desk, agent) in [
        (&guarded, guarded.agent().hooks(late_guard)),
        (&ruled, ruled.agent().permissions(late_rule)),
    ] {
        desk.paying().await;
        let session = open(agent).await;
        session.resolve("pay", Verdict::Allow).await.unwrap();
        assert_has(decision_in(&session), r#""status":"denied""#);
        assert!(desk.world.log().is_empty() && session.pending().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn no_write_repeats_or_overtakes_it() {
    let desk = Desk::new();
    desk.open().await.send("send a pay, write a behind").await.unwrap();
    let session = desk.open().await;
    session.send("send a again").await.unwrap();
    let outcome = session.send("write a later, send b other").await.unwrap();
    assert_eq!(statuses(&outcome), [NotRun; 5]);
    assert_has(&texts(&outcome)[3], "send (pay), which still waits");
    assert_eq!(pending_ids(&session), ["pay", "other"]);

    session.resolve("pay", Verdict::Allow).await.unwrap();
    session.send("write a last").await.unwrap();
    assert_eq!(desk.world.log(), ["send a", "write a"]);
}

#[tokio::test(start_paused = true)]
async fn a_catch_all_holds_up_only_its_own_tool() {
    let desk = Desk::new();
    let undeclared = |name: &'static str| tool_fn(name, "Acts.", async |_: Op, _| Ok("Done."));
    let agent = Agent::builder(desk.sim.clone()).hooks(postpone_sends());
    let session = open(agent.tools([undeclared("send"), undeclared("hang_up")])).await;
    for prompt in ["send a pay", "send b other", "hang_up a bye"] {
        session.send(prompt).await.unwrap();
    }
    assert_eq!(statuses_in(&session), [NotRun, NotRun, Finished]);
    assert_eq!(pending_ids(&session), ["pay"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_conflicts_with_nothing_is_still_pending_only_once() {
    let mail = tool_fn("send", "Mails.", async |_: Op, _| Ok("Sent."));
    let first = Turn::new().send("a", 0).id("pay").send("a", 0);
    let respelled =
        Turn::new().call("send", r#"{ "ms": 0, "key": "a" }"#.parse::<headstart::Json>().unwrap());
    let sim = Sim::new([first, respelled, "Done.".into()]);
    let agent = Agent::builder(sim).tool(mail.fixed_effects(Effects::pure().irreversible()));
    let session = open(agent.hooks(postpone_sends())).await;
    session.send("Go.").await.unwrap();
    assert_eq!(pending_ids(&session), ["pay"]);
}

#[tokio::test(start_paused = true)]
async fn the_number_of_pending_calls_is_bounded() {
    let session = Desk::new().paying().await;
    let calls: Vec<String> = (0..32).map(|it| format!("send k{it} c{it}")).collect();
    let outcome = session.send(calls.join(",")).await.unwrap();
    assert_eq!(outcome.pending.len(), 32);
    assert_eq!(texts(&outcome).iter().filter(|text| text.contains("the limit")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_void_attempt_leaves_nothing_pending() {
    let world = World::default();
    let broken = Turn::new().read("a", 0).wait(ms(20)).fail(Fault::Disconnect);
    let hooks = Hooks::new().guard(async |_| Ok(Verdict::DeferAndContinue));
    let session = open(world.agent(&one_turn(broken)).hooks(hooks)).await;
    let (events, outcome) = watch(session.send("Go.")).await;
    assert!(kinds(&events).contains(&"call_finished".into()));
    assert!(!kinds(&events).contains(&"call_deferred".into()));
    assert_eq!(outcome.unwrap().pending, []);
}

#[tokio::test(start_paused = true)]
async fn a_decision_waits_for_the_run_under_way() {
    let desk = Desk::new();
    let session = desk.paying().await;
    let talking = session.send("read a look").start();
    session.resolve("pay", Verdict::Allow).await.unwrap();
    assert_eq!(texts(&talking.await.unwrap())[1], "0");
    assert_eq!(desk.world.log(), ["read a", "send a"]);
}

#[tokio::test(start_paused = true)]
async fn a_barge_in_loses_neither_the_call_nor_its_result() {
    let desk = Desk::new();
    desk.paying().await;
    let slow = Hooks::new().guard(async |_| {
        sleep(ms(10)).await;
        Ok(Verdict::Allow)
    });
    let session = open(desk.agent().hooks(slow)).await;
    // In the guard, and then in the tool.
    for (at, pending) in [(5, 1), (15, 0)] {
        let run = session.resolve("pay", Verdict::Allow).start();
        sleep(ms(at)).await;
        session.wind_down();
        let outcome = run.await.unwrap();
        assert_eq!((outcome.stop, outcome.pending.len()), (Stop::Interrupted, pending));
    }
    quiet().await;
    assert_eq!(desk.sim.requests().len(), 2);
    session.send("Well?").await.unwrap();
    assert_has(decision_in(&session), r#""status":"finished""#);
    assert_eq!(desk.world.log(), ["send a"]);
}

#[tokio::test(start_paused = true)]
async fn a_background_tool_reports_its_own_end() {
    let (world, sim) = (World::default(), obedient());
    let session =
        open(Agent::builder(sim.clone()).tool(world.send().background()).hooks(postpone_sends()))
            .await;
    session.send("send a pay").await.unwrap();
    assert_eq!(session.resolve("pay", Verdict::Allow).await.unwrap().stop, Stop::Done);
    assert_eq!(session.tasks().len(), 1);
    quiet().await;
    assert_eq!(times_heard(&session.messages(), r#""id":"pay""#), 1);
    assert_eq!((world.log().len(), sim.requests().len()), (1, 3));
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn an_external_tool_suspends_its_run() {
    let hooks = Hooks::new().guard(async |_| Ok(Verdict::DeferAndContinue));
    let model = one_turn(Turn::new().call("click", json!({"key": "a"})));
    let outcome = ask(Agent::builder(model).tool(click()).hooks(hooks)).await;
    assert_eq!((outcome.stop, outcome.pending[0].in_background), (Stop::Suspended, false));
}
