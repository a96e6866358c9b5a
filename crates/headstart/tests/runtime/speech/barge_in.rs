//! A user who talks over the answer.

use headstart::{Agent, event::Stop, message::CallStatus::*, policy::Hooks, read_ahead::ReadAhead};
use headstart_sim::{Sim, Turn};
use tokio::time::sleep;

use super::{hang_up, spoken};
use crate::{conversing::*, support::*};

#[tokio::test(start_paused = true)]
async fn an_answer_is_cut_across_its_replies_and_keeps_its_calls() {
    let (check, wait, answer) = ("Ich prüfe das.", "Moment bitte.", "Es kostet 40 Euro, Größe M.");
    let cases = [
        ("", &[""][..]),
        ("ICH  PRÜ", &["Ich prü"]),
        ("ich prüfe das moment", &[check, "Moment"]),
        ("Ich prüfe das. Moment bitte. Es kostet", &[check, wait, "Es kostet"]),
        ("Ich prüfe... Moment bitte!", &["Ich prüfe", wait]),
        ("Mom", &[check, "Mom"]),
        ("Moment bitte! Es", &[check, wait, "Es"]),
        ("Es", &[check, wait, "Es"]),
        ("Ich prüfe das. Ähm, also. Es", &[check, wait, "Es"]),
        ("Gut. Ich glaube... Ich prüfe das. Es kos", &[check, wait, "Es kos"]),
        ("Ich prüfe das. Es kostet vierzig", &[check, wait, "Es kostet"]),
        (
            "Ich prüfe das. Es kostet vierzig Euro, GRÖSSE",
            &[check, wait, "Es kostet 40 Euro, Größe"],
        ),
        ("4 0 euro", &[check, wait, "Es kostet 40 Euro,"]),
        ("Ich prüfe das.\nMoment bitte. Es kostet 40 Euro Größe M", &[check, wait, answer]),
        ("Hello, nothing of the kind", &["", "Hello, nothing of the kind"]),
    ];
    for (heard, expected) in cases {
        let first = Turn::new().thinking("Hm.").text(check).write("a", 100);
        let second = Turn::new().thinking("So.").text(answer);
        let sim = Sim::new(["Hello.".into(), first, second, "Bye.".into()]);
        let session = spoken(World::default().agent(&sim));
        session.send("Hi.").await.unwrap();
        let run = session.send("Go.").start();
        sleep(ms(50)).await;
        session.say(wait).await.unwrap();
        let run = run.await.unwrap().run;
        session.barge_in(run, heard).await.unwrap();
        assert_eq!(said(&session), [&["Hello."], expected].concat(), "{heard}");
        assert_eq!(statuses(&session.send("Thanks.").await.unwrap()), [Finished]);
        assert_eq!(sim.rejections(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn filler_before_a_reply_does_not_show_that_the_reply_was_heard() {
    let cases = [("let me", &["Let me"][..]), ("Let me see. We open", &["We open", "Let me see."])];
    for (heard, expected) in cases {
        let turn = Turn::new().first_token(ms(100)).thinking("Hm.").text("We open at nine.");
        let session = spoken(Agent::builder(one_turn(turn)));
        let run = session.send("When?").start();
        session.say("Let me see.").await.unwrap();
        session.barge_in(run.await.unwrap().run, heard).await.unwrap();
        assert_eq!(said(&session), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn filler_that_shares_words_with_the_answer_does_not_move_the_cut() {
    let cases = [
        (
            "Let me book it. Thank you for that.",
            "Let me check that for you. Let me book",
            "Let me book",
        ),
        ("It is open. It is open on Sundays too.", "it is open", "It is open."),
        ("It is open. It is open on Sundays too.", "Hm. It is open, it is", "It is open. It is"),
        ("東京は晴れです。大阪は雨です。", "ええと、東京は晴れです", "東京は晴れです。"),
    ];
    for (answer, heard, expected) in cases {
        let session = spoken(Agent::builder(Sim::new([answer])));
        session.barge_in(session.send("Go.").await.unwrap().run, heard).await.unwrap();
        assert_eq!(said(&session), [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn started_writes_finish_nothing_starts_and_the_next_prompt_sees_the_cut() {
    let turn = Turn::new().text("Booking it now.").write("a", 500).read("b", 500).write("a", 0);
    let (sim, world) = (one_turn(turn.wait(ms(9000)).text("More.")), World::default());
    let session = world.agent(&sim).build().unwrap().session();
    let run = session.send("Go.").start();
    sleep(ms(50)).await;
    // The new words may even come first.
    let next = session.send("Wait!").start();
    drop(session.barge_in(run.id(), "booking"));
    assert_eq!(session.say("Yes?").await.unwrap(), next.id());

    let outcome = run.await.unwrap();
    assert_eq!(outcome.stop, Stop::Interrupted);
    assert_eq!(statuses(&outcome), [Finished, Failed, NotRun]);
    assert_eq!((texts(&outcome)[0].as_str(), world.get("a")), ("1", 1));
    next.await.unwrap();
    assert_eq!(sim.requests()[1].messages()[1].text(), "Booking");
    assert_eq!(said(&session), ["Booking", "Yes?", "Done."]);
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_ends_the_wait_for_a_write_after_winding_down() {
    let sim = one_turn(Turn::new().write("a", 500));
    let session = World::default().agent(&sim).build().unwrap().session();
    let run = session.send("Go.").start();
    sleep(ms(50)).await;
    assert_eq!(session.wind_down(), Some(run.id()));
    sleep(ms(50)).await;
    session.interrupt();
    assert_eq!(statuses(&run.await.unwrap()), [MayHaveTakenEffect]);
    assert_eq!(session.wind_down(), None);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_has_said_nothing_keeps_its_prompt_and_the_earlier_answer() {
    // The run waits its turn, is in its prompt hook, or waits for the model.
    for delay in [None, Some(ms(5)), Some(ms(15))] {
        let slow = Hooks::new().on_prompt(async |blocks, _| {
            sleep(ms(10)).await;
            Ok(blocks)
        });
        let session = Agent::builder(echo()).hooks(slow).build().unwrap().session();
        session.send("My code?").await.unwrap();
        let run = session.send("And is there parking?").start();
        if let Some(delay) = delay {
            sleep(delay).await;
        }
        for heard in ["", "re: My"] {
            session.barge_in(run.id(), heard).await.unwrap();
        }
        assert_eq!(run.await.unwrap().stop, Stop::Interrupted);
        assert_eq!(said(&session), ["re: My code?"]);
        assert_eq!(times_heard(&session.messages(), "parking"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_barge_in_neither_stops_nor_cuts_the_next_run() {
    let next = Turn::new().first_token(ms(100)).thinking("Hm.").text("Nine to five.");
    let sim = Sim::new(["Nine to five.".into(), next, "Bye.".into()]);
    let session = spoken(Agent::builder(sim.clone()));
    let first = session.send("Monday?").await.unwrap().run;
    let second = session.send("Tuesday?").start();
    sleep(ms(50)).await;
    session.barge_in(first, "Nine").await.unwrap();
    assert_eq!(second.await.unwrap().stop, Stop::Done);
    session.send("Thanks.").await.unwrap();
    assert_eq!(said(&session), ["Nine", "Nine to five.", "Bye."]);
    assert_eq!(sim.rejections(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_greeting_can_be_talked_over() {
    for (heard, expected) in [("hello this is", &["Hello, this is"][..]), ("", &[])] {
        let sim = echo();
        let session = spoken(Agent::builder(sim.clone()));
        let greeting = session.say("Hello, this is Acme.").await.unwrap();
        session.barge_in(greeting, heard).await.unwrap();
        assert_eq!(said(&session), expected);
        session.send("Billing!").await.unwrap();
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn the_answer_of_a_tool_that_ends_the_run_is_cut_and_its_result_stays() {
    for is_spoken in [true, false] {
        let sim = one_turn(Turn::new().text("Right.").op("hang_up", "Goodbye, and thank you.", 0));
        let session = spoken(Agent::builder(sim.clone()).tool(hang_up()));
        session.set_spoken(is_spoken);
        let run = session.send("That is all.").await.unwrap().run;
        session.barge_in(run, "Right. Goodbye, and").await.unwrap();
        let outcome = session.send("Wait!").await.unwrap();
        assert_eq!(said(&session), ["Right.", "Goodbye, and", "Done."]);
        assert_eq!(texts(&outcome), ["Goodbye, and thank you."]);
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn a_draft_is_about_the_history_that_a_barge_in_or_said_words_leave() {
    for drafts_first in [false, true] {
        let sim = Sim::from_fn(|asked| match asked.last_user_text() {
            "Go." => Turn::new().text("Booking it now.").write("a", 200),
            _ => Turn::new().first_token(ms(100)).text("Yes?"),
        });
        let ahead = ReadAhead::new().extra_requests(1.0);
        let session = spoken(World::default().agent(&sim).read_ahead(ahead));
        let run = session.send("Go.").start();
        sleep(ms(50)).await;
        if drafts_first {
            session.draft("Wait.").unwrap();
        }
        drop(session.barge_in(run.id(), "Booking"));
        if !drafts_first {
            session.draft("Wait.").unwrap();
        }
        session.say("Sorry.").await.unwrap();
        sleep(ms(1000)).await;

        let next = session.send("Wait.").start();
        session.say("Hm.").await.unwrap();
        let (events, _) = watch(next).await;
        assert!(kinds(&events).contains(&"guessed_reply_taken".to_owned()));
        assert_eq!(said(&session), ["Booking", "Sorry.", "Hm.", "Yes?"]);
        assert_eq!(sim.requests().last().unwrap().messages()[1].text(), "Booking");
        assert_eq!(sim.requests().len(), 2);
    }
}
