//! The application's own words: greetings and filler.

use headstart::{
    Agent, Compaction, ErrorKind,
    event::{EventKind, Stop},
    message::{Message, Role},
    model::{Hermes, Model, OpenAi, Responses},
    policy::Verdict,
    store::MemoryStore,
};
use headstart_sim::{Fault, Server, Sim, Turn};
use tokio::time::{Instant, sleep};

use super::{hang_up, speech, spoken};
use crate::{conversing::*, support::*};

#[tokio::test(start_paused = true)]
async fn a_greeting_needs_no_request_and_reaches_subscribers() {
    let sim = echo();
    let session = Agent::builder(sim.clone()).build().unwrap().session();
    let mut events = session.subscribe();
    let id = session.say("Hello.").await.unwrap();
    let event = events.next().await.unwrap();
    assert!(event.run == id && matches!(event.kind, EventKind::Said { .. }));
    assert_eq!(said(&session), ["Hello."]);
    assert_eq!(session.resume().await.unwrap().stop, Stop::Done);
    assert!(sim.requests().is_empty());

    let messages = session.send("Hi.").await.unwrap().messages;
    assert_eq!((messages[0].role(), messages[0].user_blocks()), (Role::User, vec![]));
    assert_eq!(Vec::from_iter(messages.iter().map(Message::is_said)), [false, true, false, false]);
    assert_valid(&sim);
}

#[tokio::test]
async fn every_wire_takes_a_greeting_filler_and_a_cut() {
    async fn talk(model: impl Model + Clone) {
        let world = World::default();
        let slow = headstart::tool::tool_fn("slow", "Is slow.", |_: Op, cx| async move {
            headstart::session::Session::of(&cx).say("One moment.").await?;
            Ok("Found.")
        });
        let session = spoken(world.agent(&model).tool(slow));
        session.say("Hello.").await.unwrap();
        let run = session.send("Go.").await.unwrap().run;
        session.barge_in(run, "Looking. One moment. It is").await.unwrap();
        session.say("Yes?").await.unwrap();
        session.send("Thanks.").await.unwrap();
        assert_eq!(said(&session), ["Hello.", "Looking.", "One moment.", "It is", "Yes?", "Bye."]);
    }
    for wire in 0..4 {
        let first = Turn::new().thinking("Hm.").text("Looking.").op("slow", "a", 0);
        let sim = Sim::new([first, Turn::new().thinking("So.").text("It is here."), "Bye.".into()]);
        let server = Server::start(sim.clone()).await.unwrap();
        let url = server.openai_url();
        let chat = |url| OpenAi::builder("sim").api_key("dummy").base_url(url).build().unwrap();
        match wire {
            0 => talk(anthropic(&server)).await,
            1 => talk(chat(url)).await,
            2 => talk(Hermes::new(chat(server.hermes_url()))).await,
            _ => {
                let model = Responses::builder("sim").api_key("dummy").base_url(url);
                talk(model.build().unwrap()).await;
            }
        }
        assert_eq!(sim.rejections(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn filler_delays_no_request_even_with_a_slow_store() {
    let mut timings = Vec::new();
    for has_filler in [false, true] {
        let sim = one_turn(Turn::new().thinking("Hm.").text("Looking.").read("a", 500));
        let store = Shaky { delay: ms(40), ..Shaky::default() };
        let session = spoken(World::default().agent(&sim).store(store));
        let run = session.send("Go.").start();
        sleep(ms(560)).await;
        if has_filler {
            let start = Instant::now();
            assert_eq!(session.say("One moment.").await.unwrap(), run.id());
            assert_eq!(start.elapsed(), ms(0));
        }
        let (events, outcome) = watch(run).await;
        timings.push(outcome.unwrap().timeline.requests[1].sent);
        if has_filler {
            assert_eq!(speech(&events), "Looking.One moment.Done.");
            assert_eq!(said(&session), ["Looking.", "One moment.", "Done."]);
            assert_eq!(sim.requests()[1].messages()[3].text(), "One moment.");
        }
        assert_valid(&sim);
    }
    assert_eq!(timings[0], timings[1]);
}

#[tokio::test(start_paused = true)]
async fn filler_goes_before_a_slow_reply_unless_that_is_signed() {
    let cases = [
        (Turn::new().text("Nine."), ["Hm,", "Nine.", "Done."]),
        (Turn::new().thinking("So.").text("Nine."), ["Nine.", "Hm,", "Done."]),
    ];
    for (turn, expected) in cases {
        let sim = one_turn(turn.first_token(ms(100)));
        let session = spoken(Agent::builder(sim.clone()));
        let run = session.send("When?").start();
        assert_eq!(session.say("Hm,").await.unwrap(), run.id());
        assert_eq!(run.await.unwrap().text, "Nine.");
        session.send("Thanks.").await.unwrap();
        assert_eq!(said(&session), expected);
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_after_filler_can_be_regenerated_in_place_or_in_a_fork() {
    let sim = Sim::new(["Nine.", "Ten.", "Eleven."]);
    let session = spoken(Agent::builder(sim.clone()));
    let run = session.send("When?").start();
    session.say("Hm,").await.unwrap();
    let reply = run.await.unwrap().messages.len() - 1;

    let fork = session.fork_at("fork", reply).await.unwrap();
    assert_eq!(fork.resume().await.unwrap().text, "Ten.");
    session.rewind(reply).await.unwrap();
    session.resume().await.unwrap();
    assert_eq!(said(&session), ["Hm,", "Eleven."]);
    assert_eq!(sim.rejections(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn filler_does_not_hide_the_result_that_ends_a_run() {
    let sim = Sim::new([Turn::new().op("hang_up", "Goodbye.", 100)]);
    let session = spoken(Agent::builder(sim.clone()).tool(hang_up()));
    let run = session.send("That is all.").start();
    sleep(ms(50)).await;
    session.say("Well. ").await.unwrap();
    let (events, outcome) = watch(run).await;
    assert_eq!(
        (speech(&events), outcome.unwrap().text),
        ("Well. Goodbye.".into(), "Goodbye.".into())
    );
    assert_eq!(said(&session), ["", "Well. ", "Goodbye."]);
    assert_eq!(sim.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn words_said_during_a_suspension_survive_a_restart_and_follow_the_results() {
    let (sim, store) = (one_turn(Turn::new().send("a", 0).id("pay")), MemoryStore::new());
    let open = async || {
        let agent = World::default().agent(&sim).hooks(defer_sends()).store(store.clone());
        agent.build().unwrap().open("s").await.unwrap()
    };
    let session = open().await;
    session.send("Pay.").await.unwrap();
    let id = session.say("I have asked a colleague. Hold on.").await.unwrap();

    let session = open().await;
    session.barge_in(id, "I have asked a colleague").await.unwrap();
    assert_eq!(session.transcript().messages[2].text(), "I have asked a colleague.");
    session.resolve("pay", Verdict::Allow).await.unwrap();
    assert_eq!(said(&session), ["", "I have asked a colleague.", "Done."]);
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn an_apology_leaves_a_failed_run_to_be_resumed_and_a_refused_prompt_to_be_left_out() {
    let refusal = Turn::new().fail(Fault::Refusal);
    let sim = Sim::new([Turn::status(401), "Nine.".into(), refusal, "Yes.".into()]);
    let session = spoken(Agent::builder(sim.clone()));
    session.send("When?").await.unwrap_err();
    session.say("Sorry.").await.unwrap();
    assert_eq!(session.resume().await.unwrap().text, "Nine.");

    session.send("Something wicked.").await.unwrap_err();
    session.say("I cannot help with that.").await.unwrap();
    assert_eq!(times_heard(&session.send("Parking?").await.unwrap().messages, "wicked"), 0);
    assert_eq!(sim.rejections(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn said_words_follow_forks_summaries_restarts_and_rewinds() {
    let turns = ["One.".into(), Turn::too_long(), "A summary.".into(), "Two, and more.".into()];
    let agent = Agent::builder(Sim::new(turns)).compaction(Compaction::new().keep_rounds(0));
    let agent = agent.store(MemoryStore::new()).build().unwrap();
    let session = agent.open("s").await.unwrap();
    let greeting = session.say("Hello.").await.unwrap();
    session.send("First.").await.unwrap();
    assert_eq!(said(&session.fork_at("fork", 2).await.unwrap()), ["Hello."]);

    let run = session.send("Second.").await.unwrap().run;
    session.close().await;
    let session = agent.open("s").await.unwrap();
    assert!(session.transcript().messages[1].is_said());
    session.barge_in(greeting, "").await.unwrap();
    session.barge_in(run, "Two").await.unwrap();
    assert_eq!(said(&session), ["Two,"]);

    session.rewind(0).await.unwrap();
    session.say("Hello.").await.unwrap();
    session.say("Anyone there?").await.unwrap();
    session.barge_in(run, "").await.unwrap();
    assert_eq!(said(&session), ["Hello.", "Anyone there?"]);
}

#[tokio::test(start_paused = true)]
async fn words_that_are_blank_too_long_or_too_many_are_refused() {
    let sim = one_turn(Turn::new().read("a", 500));
    let session = spoken(World::default().agent(&sim).inbox_capacity(2));
    for text in [" \n".to_owned(), "a".repeat(70_000)] {
        assert_eq!(session.say(text).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
    let run = session.send("Go.").start();
    session.say("One.").await.unwrap();
    session.say("Two.").await.unwrap();
    assert_eq!(session.say("Three.").await.unwrap_err().kind(), ErrorKind::Full);
    run.await.unwrap();
    assert_eq!(said(&session), ["", "One.", "Two.", "Done."]);
    session.close().await;
    assert_eq!(session.say("Late.").await.unwrap_err().kind(), ErrorKind::Closed);
}
