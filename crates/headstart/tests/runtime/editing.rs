//! Histories that begin from messages, or are forked or rewound.

mod rewinds;

use headstart::{
    Agent, Compaction, ErrorKind,
    event::Stop,
    message::{Block, CallStatus::*, Media, Message, Role, Thinking, ToolCall, ToolResult},
    policy::Verdict,
    store::MemoryStore,
};
use headstart_sim::{Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

use crate::{conversing::*, support::*};

fn calling(ids: &[&str]) -> Message {
    let call = |id: &&str| Block::Call(ToolCall::new(*id, "read", json!({"key": id})));
    Message::new(Role::Assistant, ids.iter().map(call))
}

fn result(id: &str, text: &str) -> Message {
    Message::new(Role::User, [Block::Result(ToolResult::new(id, Finished, text))])
}

#[tokio::test(start_paused = true)]
async fn another_sdks_messages_are_made_legal() {
    let sim = echo();
    let agent = World::default().agent(&sim).build().unwrap();
    let long = "x".repeat(90);
    let messages = [
        Message::user("Look."),
        Message::new(Role::Assistant, [Block::Thinking(Thinking::new("Hm.")), Block::text(" ")]),
        calling(&["functions.read:0"]),
        calling(&[&long]),
        result(&long, "second"),
        Message::user("Hurry."),
        result("functions.read:0", "first"),
        calling(&["functions.read:0", "", ""]),
        result("", "fourth"),
        result("", ""),
        result("functions.read:0", "third"),
        Message::assistant("Seen."),
    ];
    let outcome = agent.create("s", messages).await.unwrap().send("And?").await.unwrap();

    assert_valid(&sim);
    assert_eq!(texts(&outcome), ["first", "second", "third", "fourth", "(no output)"]);
    assert_eq!(results(&outcome)[0].id, "functions_read_0");
    assert_eq!(heard(&outcome.messages), ["Look.", "Hurry.", "And?"]);
}

#[tokio::test(start_paused = true)]
async fn a_sessions_own_messages_come_back_unchanged() {
    let sim = diligent(1);
    let agent = World::default().agent(&sim).build().unwrap();
    let messages = agent.query("Go.").await.unwrap().messages;
    let copy = agent.create("copy", messages.to_vec()).await.unwrap();
    assert_eq!(copy.messages(), messages);
    copy.send("And?").await.unwrap();
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn messages_that_no_provider_would_take_are_refused_by_index() {
    let store = MemoryStore::new();
    let agent = Agent::builder(echo()).store(store.clone()).build().unwrap();
    let from_model = |block| Message::new(Role::Assistant, [block]);
    let cases = [
        (vec![calling(&["a"])], r#"call "a" of message 0 has no result"#),
        (vec![calling(&["a", "b"]), result("a", "1"), Message::assistant("So.")], r#"call "b""#),
        (vec![Message::user("Hi."), result("a", "1")], r#"message 1 has a result for "a""#),
        (vec![calling(&["a"]), result("a", "1"), result("a", "2")], "message 2"),
        (vec![from_model(Block::Call(ToolCall::new("a", "read", json!("{}"))))], "JSON object"),
        (vec![from_model(Block::Image(Media::from_bytes("image/png", "")))], "media"),
        (vec![Message::new(Role::User, calling(&["a"]).blocks().to_vec())], "is the user's"),
    ];
    for (messages, cause) in cases {
        let error = agent.create("s", messages).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidRequest);
        assert_has(error.to_string(), cause);
    }
    assert_eq!(stored(&store, "s").await, []);
}

#[tokio::test(start_paused = true)]
async fn an_id_that_is_taken_is_refused_and_its_run_goes_on() {
    let (sim, store) = (one_turn(Turn::new().write("a", 100)), MemoryStore::new());
    let [one, other] =
        [(); 2].map(|()| World::default().agent(&sim).store(store.clone()).build().unwrap());
    let run = one.open("s").await.unwrap().send("Go.").start();
    sleep(ms(50)).await;
    assert_eq!(other.create("s", []).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(other.session().fork_at("s", 0).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(statuses(&run.await.unwrap()), [Finished]);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_gives_edit_and_regenerate() {
    let sim = Sim::new(["One.", "Two.", "Two again.", "Three."]);
    let session = Agent::builder(sim.clone()).build().unwrap().session();
    session.send("First.").await.unwrap();
    session.send("Second.").await.unwrap();

    assert_eq!(session.rewind(3).await.unwrap().writes, []);
    assert_eq!(session.resume().await.unwrap().text, "Two again.");
    assert_eq!(sim.requests()[2].messages(), sim.requests()[1].messages());

    session.rewind(2).await.unwrap();
    let outcome = session.send("Third.").await.unwrap();
    assert_eq!(heard(&outcome.messages), ["First.", "Third."]);
    assert_eq!(said(&session), ["One.", "Three."]);
}

#[tokio::test(start_paused = true)]
async fn the_caller_and_the_model_learn_which_writes_stay_done() {
    let turn = Turn::new().read("a", 0).write("a", 0).id("paid");
    let sim = Sim::new([turn, "Done.".into(), "Fine.".into(), "Fine.".into(), "Fine.".into()]);
    let session = World::default().agent(&sim).build().unwrap().session();
    session.send("Go.").await.unwrap();
    for keep in [2, 5] {
        assert_eq!(session.rewind(keep).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
    }

    let fork = session.fork_at("fork", 1).await.unwrap();
    assert_eq!((fork.id(), session.messages().len()), ("fork", 4));
    assert_eq!(times_heard(&fork.resume().await.unwrap().messages, "paid"), 1);

    let [(call, result)] = &session.rewind(0).await.unwrap().writes[..] else { panic!() };
    assert_eq!((call.id.as_str(), result.text().as_str()), ("paid", "1"));
    assert_eq!(times_heard(&session.send("Edited.").await.unwrap().messages, "paid"), 1);
    // The second edit removes the message that told of the write.
    assert_eq!(session.rewind(0).await.unwrap().writes, []);
    assert_eq!(times_heard(&session.send("Again.").await.unwrap().messages, "paid"), 1);
    assert_eq!(sim.rejections(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_suspended_reply_can_be_seen_cut_and_rewound() {
    let turn = Turn::new().text("Paying now. Hold on.").write("b", 0).send("a", 0).id("pay");
    let world = World::default();
    let session = world.agent(&one_turn(turn)).hooks(defer_sends()).build().unwrap().session();
    let run = session.send("Go.").await.unwrap().run;
    session.barge_in(run, "Paying now.").await.unwrap();
    let [reply, results] = &session.pending_messages()[..] else { panic!() };
    assert_eq!((reply.text().as_str(), reply.calls().count()), ("Paying now.", 2));
    assert_eq!(results.results().count(), 1);

    assert_eq!(session.rewind(0).await.unwrap().writes.len(), 1);
    assert!(session.pending().is_empty() && session.pending_messages().is_empty());
    assert_eq!(
        session.resolve("pay", Verdict::Allow).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert_eq!(session.send("Never mind.").await.unwrap().stop, Stop::Done);
    assert_eq!(world.log(), ["write b"]);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_waits_its_turn_and_drops_the_note_of_an_interrupt() {
    let sim = one_turn(Turn::new().text("Well").wait(ms(100)).text("then."));
    let session = Agent::builder(sim).build().unwrap().session();
    drop(session.send("Go.").start());
    sleep(ms(50)).await;
    session.interrupt();
    session.rewind(0).await.unwrap();
    assert_eq!(heard(&session.send("Edited.").await.unwrap().messages), ["Edited."]);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_is_refused_if_compaction_has_renumbered_the_messages() {
    let sim = Sim::new(["One.".into(), Turn::too_long(), "A summary.".into(), "Two.".into()]);
    let agent = Agent::builder(sim).compaction(Compaction::new().keep_rounds(0));
    let session = agent.build().unwrap().session();
    session.send("First.").await.unwrap();
    drop(session.send("Second.").start());
    assert_eq!(session.rewind(1).await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test(start_paused = true)]
async fn the_reminder_of_many_writes_is_bounded_and_reaches_later_forks() {
    let turn = (0..60).fold(Turn::new(), |turn, key| turn.write(&key.to_string(), 0));
    let sim = Sim::new([turn, "Done.".into(), "Fine.".into(), "Fine.".into()]);
    let session = World::default().agent(&sim).build().unwrap().session();
    session.send("Go.").await.unwrap();
    assert_eq!(session.rewind(1).await.unwrap().writes.len(), 60);

    for fork in [session.fork().await, session.fork_at("fork", 1).await] {
        let messages = fork.unwrap().resume().await.unwrap().messages;
        assert_eq!(times_heard(&messages, r#""earlier_calls_not_listed":10"#), 1);
        assert_eq!(messages[1].text().matches(r#""tool":"write""#).count(), 50);
    }
}
