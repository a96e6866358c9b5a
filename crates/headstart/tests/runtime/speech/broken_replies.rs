//! A reply that breaks after some of it was spoken.

use headstart::{
    Agent,
    message::{Author, CallStatus::*},
    model::{Fallback, ModelEvent},
    store::MemoryStore,
};
use headstart_sim::{Fault, Sim, Turn};

use super::{speech, spoken};
use crate::{conversing::*, support::*};

/// A model whose first reply ends after `text`, in the middle of its block.
fn breaking(text: &str, then: &Sim) -> Raw {
    Raw::new([ModelEvent::Text(0, text.into())], then)
}

#[tokio::test(start_paused = true)]
async fn the_next_attempt_goes_on_and_nothing_is_heard_or_kept_twice() {
    let start = "We open at nine. We close at";
    let whole = "We open at nine. We close at five.";
    let cases = [
        (start, "five.", whole),
        (start, " five.", whole),
        (start, whole, whole),
        (start, "we close at five.", whole),
        ("We open at nine. We close at fi", "We close at five.", whole),
        ("We open at nine.", whole, whole),
        ("We open at nine. ", whole, whole),
        (whole, whole, whole),
        ("We open at nine", ". We close at five.", whole),
        ("We open at nine.", "We close at five.", whole),
        ("Yes. It is", "Yes. $5 each.", "Yes. It is $5 each."),
        ("A", "adult pays more.", "A adult pays more."),
        ("Dial this: 5", "5 1.", "Dial this: 5 5 1."),
        ("5", "5 1.", "5 5 1."),
    ];
    for (first, second, expected) in cases {
        for delta_size in [1, 100] {
            let sim = Sim::new([Turn::new().delta_size(delta_size).thinking("Hm.").text(second)]);
            let session = spoken(Agent::builder(breaking(first, &sim)));
            let (events, outcome) = watch(session.send("When?")).await;
            let outcome = outcome.unwrap();
            for text in [speech(&events), said(&session).concat(), outcome.text, outcome.full_text]
            {
                assert_eq!(text, expected, "{first:?}, then {second:?}");
            }
            assert_eq!(sim.requests()[0].messages()[1].text(), first);
            assert_has(sim.requests()[0].last_user_text(), "go on from there");
            assert_valid(&sim);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_can_break_twice_pass_to_a_spare_and_be_talked_over() {
    let broken = |text: &str| Turn::new().text(text).fail(Fault::Disconnect);
    let main = Sim::new([broken("One and")]);
    let spare = Sim::new([broken("One and two and"), "One and two and three, and four.".into()]);
    let session = spoken(Agent::builder(Fallback::new(main, spare.clone())));
    let (events, outcome) = watch(session.send("Count.")).await;
    assert_eq!(speech(&events), "One and two and three, and four.");
    session.barge_in(outcome.unwrap().run, "one and two and three").await.unwrap();
    assert_eq!(said(&session), ["One and", " two and", " three,"]);
    assert_valid(&spare);
}

#[tokio::test(start_paused = true)]
async fn a_providers_own_fallback_repeats_nothing() {
    let sim = Sim::new([Turn::new().text("We open ").fallback().text("at nine.")]);
    let session = spoken(Agent::builder(sim));
    assert_eq!(speech(&watch(session.send("When?")).await.0), "We open at nine.");
    assert_eq!(said(&session), ["We open at nine."]);
}

#[tokio::test(start_paused = true)]
async fn a_held_write_of_a_broken_reply_does_not_run() {
    let turn = || Turn::new().text("Paying now.").send("a", 0);
    let sim = Sim::new([turn().fail(Fault::Disconnect), turn(), " Paid.".into()]);
    let world = World::default();
    let (events, outcome) = watch(spoken(world.agent(&sim)).send("Pay.")).await;
    assert_eq!(speech(&events), "Paying now. Paid.");
    assert_eq!((statuses(&outcome.unwrap()), world.get("a")), (vec![NotRun, Finished], 1));
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_dropped_if_it_is_not_spoken_or_has_no_words() {
    let cases = [
        (false, Turn::new().text("Well").fail(Fault::Disconnect), &["Done."][..]),
        (true, Turn::new().thinking("Hm.").fail(Fault::Disconnect), &["Done."]),
        (false, Turn::new().text("Well").fail(Fault::Refusal), &[]),
    ];
    for (is_spoken, turn, expected) in cases {
        let session = spoken(Agent::builder(one_turn(turn)));
        session.set_spoken(is_spoken);
        outcome_of(session.send("Go.").await);
        assert_eq!(said(&session), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn replies_that_keep_breaking_use_up_the_retries() {
    let sim = Sim::from_fn(|asked| {
        Turn::new().text(format!("Word{}", asked.turns())).fail(Fault::Disconnect)
    });
    let session = spoken(Agent::builder(sim.clone()).max_retries(2));
    session.send("Go.").await.unwrap_err();
    assert_eq!(said(&session).concat(), "Word0 Word1 Word2");
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn the_spoken_part_of_a_refused_reply_is_kept_and_blocks_no_later_prompt() {
    let refused = Turn::new().text("A wicked plan is this.").fail(Fault::Refusal);
    let sim = Sim::new([refused, "Yes.".into(), "Yes.".into()]);
    let agent = Agent::builder(sim.clone()).store(MemoryStore::new()).build().unwrap();
    let session = agent.open("s").await.unwrap();
    session.set_spoken(true);
    let run = session.send("Something wicked.").start();
    let id = session.say("Hm.").await.unwrap();
    run.await.unwrap_err();
    assert_eq!(said(&session), ["Hm.", "A wicked plan is this."]);
    session.barge_in(id, "Hm. A wicked plan").await.unwrap();
    session.say("Sorry.").await.unwrap();
    session.close().await;

    let session = agent.open("s").await.unwrap();
    for session in [session.fork().await.unwrap(), session] {
        let messages = session.send("Parking?").await.unwrap().messages;
        assert!(messages.iter().all(|message| !message.text().contains("wicked")));
        let heard = Author::Refused("A wicked plan".into());
        assert_eq!(messages[2].blocks()[0].added_by(), Some(&heard));
        assert_eq!([messages[1].text(), messages[4].text()], ["Hm.", "Sorry."]);
    }
    assert_eq!(sim.rejections(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn another_try_goes_on_from_the_spoken_part_of_a_refused_reply() {
    let sim = one_turn(Turn::new().text("Well,").fail(Fault::Refusal));
    let session = spoken(Agent::builder(sim.clone()));
    session.send("Go.").await.unwrap_err();
    session.resume().await.unwrap();
    assert_eq!(said(&session), ["Well,", "Done."]);
    assert_valid(&sim);
}
