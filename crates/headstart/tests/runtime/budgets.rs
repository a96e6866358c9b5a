//! Caps on tokens, cost and time, and all that counts towards them.

use std::future::ready;

use futures_util::StreamExt;
use headstart::{
    Agent, Budget, Compaction, ErrorKind,
    event::Stop,
    message::{CallStatus::*, Notice, Price, Tokens},
    model::{Fallback, Model, ModelEvent, ModelInfo, OpenAi, ReplyStream, Request},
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
    let outcome = outcome_of(session.send("Go.").budget(Budget::new().tokens(250)).await);
    assert_eq!((statuses(&outcome), outcome.stop), (vec![Finished; 3], Stop::Budget));
    let outcome = outcome_of(session.resume().budget(Budget::new().tokens(100)).await);
    assert_eq!((statuses(&outcome).len(), outcome.usage.tokens().total()), (4, 100));
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_crosses_the_cap_still_counts() {
    let agent = Agent::builder(Sim::new([turn().text("Hi.")])).budget(Budget::new().tokens(1));
    let agent = agent.build().unwrap();
    assert_eq!(agent.query("Go.").await.unwrap().stop, Stop::Done);
    assert_eq!(outcome_of(agent.query("Go.").await).stop, Stop::Budget);
}

#[tokio::test(start_paused = true)]
async fn cost_needs_a_price() {
    let (priced, unpriced) = (tireless().with_price(Price::new(10_000.0, 10_000.0)), tireless());
    let agent = |sim| World::default().agent(sim).budget(Budget::new().cost(1.5));
    let outcome = ask_in_vain(agent(&priced)).await;
    assert_eq!((outcome.stop, outcome.usage.cost()), (Stop::Budget, Some(2.0)));
    let run = World::default().agent(&unpriced).build().unwrap().query("Go.");
    let failure = run.budget(Budget::new().cost(1.5)).await.unwrap_err();
    assert_eq!((failure.kind(), unpriced.request_count()), (ErrorKind::Config, 0));
}

#[test]
fn a_cap_on_cost_fails_the_build_and_names_any_model_that_has_no_price() {
    let priced = || tireless().with_price(Price::new(1.0, 1.0));
    let unpriced = || tireless().with_name("unpriced");
    let primary = OpenAi::builder("primary").base_url("http://127.0.0.1:9/v1").api_key("dummy");
    let primary = primary.price(Price::new(1.0, 1.0));
    let other = Agent::builder(unpriced()).name("other").build().unwrap();
    for agent in [
        Agent::builder(unpriced()),
        Agent::builder(Fallback::new(primary.build().unwrap(), unpriced())),
        Agent::builder(priced()).compaction(Compaction::new().model(unpriced())),
        Agent::builder(priced()).hand_off_to(&other),
    ] {
        let error = agent.budget(Budget::new().cost(1.0)).build().unwrap_err();
        assert_has(error.to_string(), "`unpriced` has no price");
    }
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
        let outcome = outcome_of(session.send("Go.").budget(Budget::new().time(ms(300))).await);
        assert_eq!((&outcome.stop, start.elapsed()), (&Stop::Budget, ms(300)));
        assert!(statuses(&outcome).iter().all(|status| *status == MayHaveTakenEffect));
        assert_eq!(session.resume().budget(Budget::new()).await.unwrap().text, "Done.");
        assert_has(sim.requests()[1].last_user_text(), "interrupted");
    }
}

#[tokio::test(start_paused = true)]
async fn shared_time_counts_from_the_first_run() {
    let (agent, budget) = (Agent::builder(echo()).build().unwrap(), Budget::new().time(ms(15)));
    quiet().await;
    for expected in [Stop::Done, Stop::Budget, Stop::Budget] {
        assert_eq!(outcome_of(agent.query("Go.").budget(budget.clone()).await).stop, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn one_account_is_charged_once_however_many_share_it() {
    let (sim, budget) = (tireless(), Budget::new().tokens(600));
    let agent = World::default().agent(&sim).budget(budget.clone()).build().unwrap();
    let session = agent.session();
    session.set_budget(budget.clone());
    let (one, other) = tokio::join!(session.send("Go.").budget(budget.clone()), agent.query("Go."));
    let spent = [one, other].map(|outcome| outcome_of(outcome).usage.tokens().total());
    assert_eq!((spent[0] + spent[1], used(&budget)), (600, 600));
}

#[tokio::test(start_paused = true)]
async fn void_attempts_count() {
    let sim = Sim::from_fn(|_| turn().text("Hi").fail(Fault::Disconnect));
    let budget = Budget::new().tokens(150);
    let outcome = ask_in_vain(Agent::builder(sim.clone()).budget(budget.clone())).await;
    assert_eq!((outcome.stop, sim.request_count()), (Stop::Budget, 2));
    assert_eq!(budget.usage().tokens().input, 180);
}

/// A model whose server reports no token counts.
#[derive(Clone)]
struct Uncounted(Sim);

impl Model for Uncounted {
    fn name(&self) -> &str {
        "uncounted"
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        let events = self.0.stream(request);
        Box::pin(events.filter(|event| ready(!matches!(event, Ok(ModelEvent::Usage(..))))))
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_holds_when_the_server_reports_no_usage() {
    let sim = Sim::from_fn(|_| Turn::new().text("word ".repeat(2_000)).read("a", 0));
    let agent = World::default().agent(&Uncounted(sim.clone()));
    let outcome = ask_in_vain(agent.budget(Budget::new().tokens(5_000))).await;
    assert_eq!((outcome.stop, sim.request_count()), (Stop::Budget, 2));
    assert!(outcome.usage.is_estimate());
    assert!(!ask(Agent::builder(Sim::new(["Hi."]))).await.usage.is_estimate());
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_request_is_charged_an_estimate_and_a_refused_one_nothing() {
    let (prompt, words) = ("word ".repeat(60), "word ".repeat(30));
    let cases = [
        (Turn::new().first_token(ms(100)).text("Late."), Tokens::new(100, 0)),
        (Turn::new().text(&words).wait(ms(100)), Tokens::new(100, 50)),
        (Turn::status(529), Tokens::default()),
    ];
    for (turn, expected) in cases {
        let session = Agent::builder(Uncounted(one_turn(turn))).build().unwrap().session();
        let run = session.send(&prompt).start();
        sleep(ms(50)).await;
        session.interrupt();
        let usage = run.await.unwrap().usage;
        assert_eq!((usage.tokens(), usage.is_estimate()), (expected, expected.total() > 0));
    }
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
