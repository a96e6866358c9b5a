//! Caps on tokens, cost and time, and all that counts towards them.

use headstart::{
    Agent, Budget, ErrorKind,
    event::Stop,
    message::{CallStatus::*, Notice, Price, Tokens},
    policy::Hooks,
};
use headstart_sim::{Fault, Sim, Turn};
use tokio::time::{Instant, sleep};

use crate::{conversing::*, support::*};

/// A turn of 100 tokens.
fn turn() -> Turn {
    Turn::new().usage(Tokens::new(90, 10))
}

fn tireless() -> Sim {
    Sim::from_fn(|_| turn().write("a", 10))
}

fn used(budget: &Budget) -> u64 {
    budget.usage().tokens().total()
}

#[tokio::test(start_paused = true)]
async fn tokens_stop_a_run_between_rounds_and_it_can_go_on_later() {
    let sim = tireless();
    let session = World::default().agent(&sim).build().unwrap().session();
    let outcome = session.send("Go.").budget(Budget::new().tokens(250)).await.unwrap();
    assert_eq!((statuses(&outcome), outcome.stop), (vec![Finished; 3], Stop::Budget));
    let outcome = session.resume().budget(Budget::new().tokens(100)).await.unwrap();
    assert_eq!((statuses(&outcome).len(), outcome.usage.tokens().total()), (4, 100));
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_crosses_the_cap_still_counts() {
    let agent = Agent::builder(Sim::new([turn().text("Hi.")])).budget(Budget::new().tokens(1));
    let agent = agent.build().unwrap();
    assert_eq!(agent.query("Go.").await.unwrap().stop, Stop::Done);
    assert_eq!(agent.query("Go.").await.unwrap().stop, Stop::Budget);
}

#[tokio::test(start_paused = true)]
async fn cost_needs_a_price() {
    let (priced, unpriced) = (tireless().with_price(Price::new(10_000.0, 10_000.0)), tireless());
    let agent = |sim| World::default().agent(sim).budget(Budget::new().cost(1.5));
    let outcome = ask(agent(&priced)).await;
    assert_eq!((outcome.stop, outcome.usage.cost()), (Stop::Budget, Some(2.0)));
    let failure = agent(&unpriced).build().unwrap().query("Go.").await.unwrap_err();
    assert_eq!((failure.kind(), unpriced.request_count()), (ErrorKind::Config, 0));
}

#[tokio::test(start_paused = true)]
async fn time_interrupts_whatever_is_going_on() {
    let waits = [
        Turn::new().fail(Fault::Stall),
        Turn::status(429).retry_after(ms(9000)),
        Turn::new().write("a", 9000),
    ];
    for turn in waits {
        let (sim, start) = (one_turn(turn), Instant::now());
        let session = World::default().agent(&sim).build().unwrap().session();
        let outcome = session.send("Go.").budget(Budget::new().time(ms(300))).await.unwrap();
        assert_eq!((&outcome.stop, start.elapsed()), (&Stop::Budget, ms(300)));
        assert!(statuses(&outcome).iter().all(|status| *status == MayHaveTakenEffect));
        assert_eq!(session.resume().await.unwrap().text, "Done.");
        assert_has(sim.requests()[1].last_user_text(), "interrupted");
    }
}

#[tokio::test(start_paused = true)]
async fn shared_time_counts_from_the_first_run() {
    let (agent, budget) = (Agent::builder(echo()).build().unwrap(), Budget::new().time(ms(15)));
    quiet().await;
    for expected in [Stop::Done, Stop::Budget, Stop::Budget] {
        assert_eq!(agent.query("Go.").budget(budget.clone()).await.unwrap().stop, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn one_account_is_charged_once_however_many_share_it() {
    let (sim, budget) = (tireless(), Budget::new().tokens(600));
    let agent = World::default().agent(&sim).budget(budget.clone()).build().unwrap();
    let session = agent.session();
    session.set_budget(budget.clone());
    let (one, other) = tokio::join!(session.send("Go.").budget(budget.clone()), agent.query("Go."));
    let spent = [one, other].map(|outcome| outcome.unwrap().usage.tokens().total());
    assert_eq!((spent[0] + spent[1], used(&budget)), (600, 600));
}

#[tokio::test(start_paused = true)]
async fn void_attempts_count() {
    let sim = Sim::from_fn(|_| turn().text("Hi").fail(Fault::Disconnect));
    let budget = Budget::new().tokens(150);
    let outcome = ask(Agent::builder(sim.clone()).budget(budget.clone())).await;
    assert_eq!((outcome.stop, sim.request_count()), (Stop::Budget, 2));
    assert_eq!(budget.usage().tokens().input, 180);
}

#[tokio::test(start_paused = true)]
async fn compaction_counts() {
    let sim = Sim::new([
        turn().read("a", 0),
        Turn::too_long(),
        turn().text("Gist."),
        turn().text("Done."),
    ]);
    let budget = Budget::new();
    let outcome = ask(World::default().agent(&sim).budget(budget.clone())).await;
    assert_eq!((outcome.usage.tokens().total(), used(&budget)), (300, 300));
}

#[tokio::test(start_paused = true)]
async fn triage_and_forks_count() {
    let sim = Sim::new([
        turn().read("a", 100),
        turn().text("Noon."),
        turn().text("Done."),
        turn().text("Forked."),
    ]);
    let triage = Hooks::new().triage_with(Sim::new([turn().text("INDEPENDENT")]));
    let (of_session, of_run) = (Budget::new(), Budget::new());
    let agent = World::default().agent(&sim).hooks(triage).build().unwrap();
    let session = agent.session();
    session.set_budget(of_session.clone());
    let run = session.send("Go.").budget(of_run.clone()).start();
    sleep(ms(50)).await;
    session.post(Notice::user("Time?")).await.unwrap();
    assert_eq!(run.await.unwrap().usage.tokens().total(), 400);
    session.fork().await.unwrap().send("Again.").await.unwrap();
    assert_eq!((used(&of_run), used(&of_session)), (400, 500));
}
