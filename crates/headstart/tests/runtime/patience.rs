//! The limits for a person who waits.

use headstart::{Agent, AgentBuilder, ErrorKind, message::CallStatus, model::Fallback};
use headstart_sim::{Fault, Sim, Turn};

use crate::support::*;

fn patient(agent: AgentBuilder) -> AgentBuilder {
    agent.patience(ms(4000))
}

#[tokio::test(start_paused = true)]
async fn a_model_that_never_answers_fails_the_run_within_seconds() {
    let cases = [
        (Turn::status(429), 3, 1500),
        (Turn::status(429).retry_after(ms(20_000)), 1, 0),
        (Turn::status(529), 3, 1500),
        (Turn::new().fail(Fault::Stall), 3, 13_500),
    ];
    for (turn, requests, longest) in cases {
        let sim = Sim::from_fn(move |_| turn.clone());
        let agent = patient(Agent::builder(sim.clone())).build().unwrap();
        let failure = agent.query("Go.").await.unwrap_err();
        assert_eq!(sim.request_count(), requests, "{failure}");
        assert!(failure.outcome().timeline.ended <= ms(longest + 5), "{failure}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_tool_is_given_up_unless_a_later_setter_allows_it() {
    let agent = || patient(World::default().agent(&one_turn(Turn::new().read("a", 10_000))));
    let outcome = ask(agent()).await;
    assert_eq!((statuses(&outcome), outcome.timeline.ended), (vec![CallStatus::Failed], ms(4000)));
    assert_eq!(statuses(&ask(agent().tool_timeout(ms(15_000))).await), [CallStatus::Finished]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_primary_gives_way_to_the_spare_within_the_patience() {
    let primary = Sim::from_fn(|_| Turn::new().fail(Fault::Stall));
    let outcome = ask(patient(Agent::builder(Fallback::new(primary, Sim::new(["Here."]))))).await;
    assert_eq!(outcome.text, "Here.");
    assert!(outcome.timeline.ended <= ms(4505));
}

#[test]
fn build_refuses_no_patience_at_all_and_a_team_member_without_any() {
    let agent = || Agent::builder(Sim::new(["Hi."]));
    assert_eq!(agent().patience(ms(0)).build().unwrap_err().kind(), ErrorKind::Config);

    let billing = agent().name("billing").build().unwrap();
    let error = patient(agent()).hand_off_when(&billing, "Bills.").build().unwrap_err();
    assert_has(error.to_string(), "\"billing\"");
    let billing = patient(agent()).name("billing").build().unwrap();
    patient(agent()).hand_off_when(&billing, "Bills.").build().unwrap();
}
