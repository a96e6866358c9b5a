//! What protects a run goes with its deferred calls and its unfinished work, or they do not go on.

use headstart::{
    Agent, Budget, ErrorKind,
    event::Stop,
    policy::Verdict,
    session::{Run, Session},
    store::MemoryStore,
    tool::tool_fn,
};
use headstart_sim::{Sim, Turn};

use crate::{conversing::*, support::*};

#[derive(Debug)]
struct Tenant(&'static str);

fn paying(ids: &[&str]) -> Sim {
    let pay = |id: &&str| Turn::new().first_token(ms(10)).send("a", 0).id(*id);
    Sim::new(ids.iter().map(pay).chain(["Done.".into()]))
}

/// Session `s` in a new process, whose deferred tool names the tenant that it ran for.
async fn open(sim: &Sim, store: &MemoryStore) -> Session {
    let whose = tool_fn("send", "Names the tenant.", async |_: Op, cx| {
        Ok(format!("{} {:?}", cx.get::<Tenant>().unwrap().0, cx.get::<u8>()))
    });
    let agent = Agent::builder(sim.clone()).tool(whose).context(Tenant("everyone"));
    agent.hooks(defer_sends()).store(store.clone()).build().unwrap().open("s").await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_a_call_does_not_go_on_without_what_its_run_had() {
    type Protect = fn(&Session, Run, &Sim) -> Run;
    let cases: [(Protect, &str, &str); 5] = [
        (|_, run, _| run.context(Tenant("ada")), "a context of the type `Tenant`", "ada"),
        (|it, run, _| (it.set_context(Tenant("ada")), run).1, "`Tenant`", "ada"),
        (|_, run, _| run.budget(Budget::new().tokens(9_000)), "a budget", "everyone"),
        (|it, run, _| (it.set_budget(Budget::new()), run).1, "a budget", "everyone"),
        (|_, run, sim| run.model(sim.clone()), "a model of its own", "everyone"),
    ];
    for (protect, cause, tenant) in cases {
        let (sim, store) = (paying(&["a"]), MemoryStore::new());
        let session = open(&sim, &store).await;
        protect(&session, session.send("Go."), &sim).await.unwrap();

        let session = open(&sim, &store).await;
        for verdict in [Verdict::Allow, Verdict::Deny("No.".into())] {
            let error = session.resolve("a", verdict).context(7_u8).await.unwrap_err();
            assert_eq!((error.kind(), session.pending().len()), (ErrorKind::Config, 1));
            assert_has(error.to_string(), cause);
        }
        let outcome = protect(&session, session.resolve("a", Verdict::Allow), &sim).await.unwrap();
        assert_eq!(texts(&outcome), [format!("{tenant} None")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_can_always_be_ended() {
    let (sim, store) = (paying(&["a"]), MemoryStore::new());
    open(&sim, &store).await.send("Go.").context(Tenant("ada")).await.unwrap();
    let session = open(&sim, &store).await;
    _ = session.resolve("a", Verdict::DenyAndStop("Too late.".into())).await;
    assert_eq!(session.send("Hi.").await.unwrap().stop, Stop::Done);
}

#[tokio::test(start_paused = true)]
async fn in_memory_a_call_keeps_its_context_model_and_budget_whatever_is_set_later() {
    let session = open(&echo(), &MemoryStore::new()).await;
    let (first, second) = (Budget::new().time(ms(500)), Budget::new());
    session.set_context(Tenant("ada"));
    session.send("Go.").model(paying(&["a", "b"])).budget(first.clone()).await.unwrap();

    quiet().await;
    session.set_context(Tenant("bob"));
    session.resolve("a", Verdict::Allow).budget(first.clone()).await.unwrap();
    let before = first.usage();
    let run = session.resolve("b", Verdict::Allow).context(Tenant("eve")).context(7_u8);
    let outcome = run.budget(second.clone()).await.unwrap();
    assert_eq!(texts(&outcome), ["ada None", "ada Some(7)"]);
    assert!(first.usage() != before && second.usage() == outcome.usage);
    assert_eq!(session.send("Hi.").await.unwrap().text, "re: Hi.");
}

#[tokio::test(start_paused = true)]
async fn work_that_was_cut_short_is_resumed_only_as_it_was_protected() {
    let (sim, store) = (echo(), MemoryStore::new());
    let open = async || {
        let agent = World::default().agent(&sim).store(store.clone());
        agent.build().unwrap().open("s").await.unwrap()
    };
    let session = open().await;
    let run = session.send("Go.").context(Tenant("ada")).tools(["read"]).start();
    tokio::time::sleep(ms(5)).await;
    session.interrupt();
    _ = run.await;

    for session in [session, open().await] {
        assert_has(session.resume().await.unwrap_err().to_string(), "`Tenant`");
    }
    open().await.resume().context(Tenant("ada")).await.unwrap();
    assert_eq!(sim.requests()[1].tool_names(), ["read"]);
    // With nothing left to do, there is nothing to protect.
    assert_eq!(open().await.resume().await.unwrap().stop, Stop::Done);
    open().await.send("Hi.").await.unwrap();
    assert_eq!(sim.requests()[2].tool_names().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_regenerated_only_as_it_was_protected() {
    let sim = echo();
    let session = World::default().agent(&sim).build().unwrap().session();
    session.send("Go.").context(Tenant("ada")).tools(["read"]).await.unwrap();
    let fork = session.fork_at("copy", 1).await.unwrap();
    session.rewind(1).await.unwrap();

    for session in [session, fork] {
        assert_has(session.resume().await.unwrap_err().to_string(), "`Tenant`");
        session.resume().context(Tenant("ada")).await.unwrap();
        assert_eq!(sim.requests().last().unwrap().tool_names(), ["read"]);
    }
}
