//! A session as a spoken conversation.

use std::time::Duration;

use headstart::{
    Agent, AgentBuilder, Json,
    message::{Notice, Role},
    model::Fallback,
    read_ahead::ReadAhead,
    session::Session,
    store::MemoryStore,
    tool::{DynTool, raw_tool},
};
use headstart_sim::{Fault, Gate, Sim, Turn};
use headstart_ui::voice::{Speech, Voice};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A write that takes five seconds.
fn book() -> DynTool {
    raw_tool("book", "Books.", json!({"type": "object"}), |_: Json, _| async {
        sleep(ms(5000)).await;
        Ok("Booked.")
    })
}

pub(crate) fn books() -> Turn {
    Turn::new().call("book", json!({}))
}

pub(crate) fn agent(sim: &Sim) -> AgentBuilder {
    Agent::builder(sim.clone()).tool(book())
}

fn voice(agent: AgentBuilder) -> (Session, Voice) {
    let session = agent.build().unwrap().session();
    let voice = Voice::new(&session);
    (session, voice)
}

/// The next sentence, or nothing after a minute of silence.
async fn sentence(voice: &mut Voice) -> Option<String> {
    loop {
        if let Speech::Sentence(text) = timeout(ms(60_000), voice.next()).await.ok()?? {
            return Some(text);
        }
    }
}

async fn all_sentences(voice: &mut Voice) -> Vec<String> {
    let mut all = Vec::new();
    while let Some(text) = sentence(voice).await {
        all.push(text);
    }
    all
}

/// What the history has of the person's and the assistant's words.
pub(crate) fn dialogue(session: &Session) -> Vec<String> {
    let messages = session.messages();
    let texts = messages.iter().flat_map(|message| match message.role() {
        Role::User => {
            message.user_blocks().iter().filter_map(|it| it.as_text()).map(Into::into).collect()
        }
        _ => vec![message.text().trim().to_owned()],
    });
    texts.filter(|text| !text.is_empty()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_sentence_waits_neither_for_the_reply_nor_for_a_call() {
    let gate = Gate::new();
    let first = Turn::new().thinking("Secret.").text("Dr. Lee is in. I will look.").unclosed();
    let second = Turn::new().text("Booking it").call("book", json!({}));
    let sim = Sim::new([first.gate(&gate), second, "Done.".into()]);
    let (_, mut voice) = voice(agent(&sim));
    let start = Instant::now();
    voice.hear("Is she in?");
    assert_eq!(
        (sentence(&mut voice).await.unwrap(), start.elapsed()),
        ("Dr. Lee is in.".into(), ms(0))
    );
    assert_eq!(
        (sentence(&mut voice).await.unwrap(), start.elapsed()),
        ("I will look.".into(), ms(100))
    );

    voice.hear("Book it.");
    assert_eq!(
        (sentence(&mut voice).await.unwrap(), start.elapsed()),
        ("Booking it".into(), ms(100))
    );
    assert_eq!(voice.next().await, Some(Speech::Pause));
    assert_eq!(all_sentences(&mut voice).await, ["Done."]);
}

#[tokio::test(start_paused = true)]
async fn filler_is_said_once_for_a_slow_tool_and_delays_no_request() {
    let sim = Sim::new([books(), "Done.".into()]);
    let (session, voice) = voice(agent(&sim));
    let mut voice = voice.greeting("Hello.").filler(ms(1000), "One moment, I am still looking.");
    assert_eq!(sentence(&mut voice).await.unwrap(), "Hello.");
    let start = Instant::now();
    voice.hear("Book it.");
    assert!(sentence(&mut voice).await.unwrap().starts_with("One moment"));
    assert_eq!(start.elapsed(), ms(1000));
    assert_eq!((sentence(&mut voice).await.unwrap(), start.elapsed()), ("Done.".into(), ms(5000)));
    assert_eq!(sentence(&mut voice).await, None);
    assert_eq!(
        dialogue(&session),
        ["Hello.", "Book it.", "One moment, I am still looking.", "Done."]
    );
}

#[tokio::test(start_paused = true)]
async fn no_filler_is_said_for_a_quick_tool_or_over_the_models_own_words() {
    let chatty = Turn::new().text("I will book that for you now, which can take a little while.");
    for (turn, after) in [(books(), 6000), (chatty.call("book", json!({})), 1000)] {
        let (_, voice) = voice(agent(&Sim::new([turn, "Done.".into()])));
        let mut voice = voice.filler(ms(after), "Hm.");
        voice.hear("Book it.");
        assert!(!all_sentences(&mut voice).await.contains(&"Hm.".to_owned()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_answer_is_heard_once_and_in_whole_sentences() {
    let broken = Turn::new().text("It is packed. It will").unclosed().fail(Fault::Disconnect);
    let model = Fallback::new(Sim::new([broken]), Sim::new(["come on Friday."]));
    let (_, mut voice) = voice(Agent::builder(model));
    voice.hear("Where is it?");
    assert_eq!(all_sentences(&mut voice).await, ["It is packed.", "It will come on Friday."]);
}

#[tokio::test(start_paused = true)]
async fn turns_that_come_during_a_write_are_all_kept_and_answered_once() {
    let sim = Sim::from_fn(|asked| match asked.calls().len() {
        0 => Turn::new().text("Booking now.").call("book", json!({})),
        _ => Turn::new().first_token(ms(300)).text("Noted."),
    });
    let (session, mut voice) = voice(agent(&sim));
    voice.hear("Book it.");
    sentence(&mut voice).await;
    sleep(ms(100)).await;
    for words in ["For two.", "At eight.", "Outside."] {
        voice.hear(words);
    }
    assert_eq!(all_sentences(&mut voice).await, ["Noted."]);
    let expected = ["Book it.", "Booking now.", "For two.", "At eight. Outside.", "Noted."];
    assert_eq!(dialogue(&session), expected);
    assert_eq!(sim.requests().pop().unwrap().calls()[0].1.text(), "Booked.");
}

#[tokio::test(start_paused = true)]
async fn only_words_that_stay_the_same_are_drafted() {
    let sim = Sim::from_fn(|asked| asked.last_user_text().into());
    let (_, mut voice) = voice(agent(&sim).read_ahead(ReadAhead::new().extra_requests(1.0)));
    for (words, pause) in [("Where", 100), ("Where is it?", 100), ("Where is it?", 100)] {
        voice.hear_partial(words);
        assert!(timeout(ms(pause), voice.next()).await.is_err());
    }
    assert_eq!(sim.request_count(), 1);
    voice.hear("Where is it?");
    assert_eq!(all_sentences(&mut voice).await, ["Where is it?"]);
    assert_eq!(sim.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_gets_the_apology_and_not_its_error() {
    let (session, voice) = voice(agent(&Sim::new([Turn::status(401), "Yes?".into()])));
    let mut voice = voice.apology("Pardon?");
    voice.hear("Hello.");
    assert_eq!(all_sentences(&mut voice).await, ["Pardon?"]);
    voice.hear("Hello again.");
    assert_eq!(all_sentences(&mut voice).await, ["Yes?"]);
    assert_eq!(dialogue(&session), ["Hello.", "Pardon?", "Hello again.", "Yes?"]);
}

#[tokio::test(start_paused = true)]
async fn the_answers_to_notices_are_spoken() {
    let (session, mut voice) = voice(agent(&Sim::new(["It has shipped.", "Yes. We are open."])));
    session.post(Notice::new("depot", json!("Shipped.")).urgent()).await.unwrap();
    assert_eq!(all_sentences(&mut voice).await, ["It has shipped."]);
    session.post(Notice::user("Are you open?").independent()).await.unwrap();
    assert_eq!(all_sentences(&mut voice).await, ["Yes.", "We are open."]);
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_cuts_the_answer_that_was_playing_and_drops_those_behind_it() {
    let (session, mut voice) = voice(agent(&Sim::new(["We open at nine.", "It has shipped."])));
    voice.hear("When?");
    all_sentences(&mut voice).await;
    session.post(Notice::new("depot", json!("Shipped.")).urgent()).await.unwrap();
    assert_eq!(all_sentences(&mut voice).await, ["It has shipped."]);
    voice.interrupt("We open");
    all_sentences(&mut voice).await;
    assert_eq!(dialogue(&session), ["When?", "We open"]);
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_waits_for_an_interrupted_write_gets_filler() {
    for is_interrupted in [true, false] {
        let books = Turn::new().text("Booking now.").call("book", json!({}));
        let (_, voice) = voice(agent(&Sim::new([books, "Noted.".into()])));
        let mut voice = voice.filler(ms(1000), "Hm.");
        voice.hear("Book it.");
        sentence(&mut voice).await;
        assert!(timeout(ms(100), sentence(&mut voice)).await.is_err());
        if is_interrupted {
            voice.interrupt("Booking");
        }
        let start = Instant::now();
        voice.hear("For two.");
        assert_eq!(
            (sentence(&mut voice).await.unwrap(), start.elapsed()),
            ("Hm.".into(), ms(1000))
        );
        assert_eq!(all_sentences(&mut voice).await, ["Noted."]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_words_of_a_reply_neither_wait_for_its_call_nor_join_the_next_reply() {
    for last in ["It is table 7.", "Just a second"] {
        let (_, mut voice) = voice(agent(&Sim::new([books().text(last), "Done.".into()])));
        let start = Instant::now();
        voice.hear("Book it.");
        assert_eq!((sentence(&mut voice).await.unwrap(), start.elapsed()), (last.into(), ms(0)));
        assert_eq!(all_sentences(&mut voice).await, ["Done."]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_that_cannot_be_stored_gets_one_apology_and_ends() {
    for greets in [true, false] {
        let store = MemoryStore::default();
        let process = || agent(&Sim::new(["Yes?"])).store(store.clone()).build().unwrap();
        let (ours, theirs) = (process(), process());
        let session = ours.open("call").await.unwrap();
        theirs.open("call").await.unwrap().send("Mine.").await.unwrap();

        let mut voice = Voice::new(&session).apology("Sorry.");
        if greets {
            voice = voice.greeting("Hello.");
            assert_eq!(sentence(&mut voice).await.unwrap(), "Hello.");
        } else {
            voice.hear("Hello?");
        }
        assert_eq!(all_sentences(&mut voice).await, ["Sorry."]);
        assert_eq!(timeout(ms(1), voice.next()).await, Ok(None));
    }
}
