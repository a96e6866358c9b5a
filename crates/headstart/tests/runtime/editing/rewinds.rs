//! No rewind, fork or barge-in makes the model forget what has happened.

use headstart::{
    Agent, Compaction, ErrorKind, policy::Verdict, session::Session, store::MemoryStore,
};
use headstart_sim::{Sim, Turn};

use crate::{conversing::*, support::*};

/// A session whose write `paid` is in messages that a summary has replaced, after `padding` bytes.
async fn paid_and_summarised(store: &MemoryStore, padding: usize) -> Session {
    let pay = Turn::new().write("a", 0).id("paid");
    let script =
        [pay, "Paid.".into(), "So.".into(), Turn::too_long(), "Sum.".into(), "Yes.".into()];
    let agent = World::default().agent(&Sim::new(script)).store(store.clone());
    let session =
        agent.compaction(Compaction::new().keep_rounds(0)).build().unwrap().open("s").await;
    let session = session.unwrap();
    for prompt in ["Pay.".to_owned(), "x".repeat(padding), "And?".to_owned()] {
        session.send(prompt).await.unwrap();
    }
    assert_eq!(times_heard(&session.messages(), "paid"), 0);
    session
}

#[tokio::test(start_paused = true)]
async fn rewinding_a_summary_does_not_hide_a_payment() {
    // With the padding, even the transcript has let go of the payment.
    for (padding, returned) in [(1, 1), (5 << 20, 0)] {
        let store = MemoryStore::new();
        let fork = paid_and_summarised(&store, padding).await.fork().await.unwrap();
        let other = Agent::builder(echo()).store(store).build().unwrap();
        let copy = other.open("s").await.unwrap().fork_at("copy", 0).await.unwrap();
        assert_eq!(times_heard(&copy.send("Pay.").await.unwrap().messages, "paid"), 1);
        for id in ["s", fork.id()] {
            let session = other.open(id).await.unwrap();
            assert_eq!(session.rewind(0).await.unwrap().writes.len(), returned);
            assert_eq!(times_heard(&session.send("Pay.").await.unwrap().messages, "paid"), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn many_rewinds_take_linear_space_and_leave_one_bounded_reminder() {
    let sim = Sim::from_fn(|asked| match asked.last_results().is_empty() {
        true => Turn::new().write("a", 0),
        false => "Done.".into(),
    });
    let store = MemoryStore::new();
    let agent = World::default().agent(&sim).store(store.clone()).build().unwrap();
    let (session, mut sizes) = (agent.open("s").await.unwrap(), Vec::new());
    for _ in 0..3 {
        for _ in 0..70 {
            session.send("Go.").await.unwrap();
            // The second finds the first one's reminder still in the inbox.
            session.rewind(1).await.unwrap();
            session.rewind(0).await.unwrap();
        }
        sizes.push(stored(&store, "s").await.iter().map(|it| it.as_str().len()).sum::<usize>());
    }
    assert!(sizes[2] - sizes[1] < (sizes[1] - sizes[0]) * 11 / 10, "{sizes:?}");
    let messages = session.send("Go.").await.unwrap().messages;
    let [reminder, "Go."] = heard(&messages)[..] else { panic!("{messages:?}") };
    assert_eq!(reminder.matches(r#""tool":"write""#).count(), 50);
    assert_has(reminder, r#""earlier_calls_not_listed":160"#);
}

#[tokio::test(start_paused = true)]
async fn the_id_of_a_rewound_call_is_not_used_again() {
    let sim = Sim::from_fn(|_| Turn::new().send("a", 0).id("call_0"));
    let (world, store) = (World::default(), MemoryStore::new());
    let open = async || {
        let agent = world.agent(&sim).hooks(defer_sends()).store(store.clone());
        agent.build().unwrap().open("s").await.unwrap()
    };
    let session = open().await;
    assert_eq!(session.send("Go.").await.unwrap().pending[0].id, "call_0");
    session.rewind(0).await.unwrap();

    let session = open().await;
    assert_ne!(session.send("Go.").await.unwrap().pending[0].id, "call_0");
    let late = session.resolve("call_0", Verdict::Allow).await.unwrap_err();
    assert_eq!((late.kind(), world.get("a")), (ErrorKind::NotFound, 0));
}

#[tokio::test(start_paused = true)]
async fn a_fork_is_told_of_the_writes_in_a_suspended_reply() {
    let sim = one_turn(Turn::new().write("b", 0).id("booked").send("a", 0));
    let session = World::default().agent(&sim).hooks(defer_sends()).build().unwrap().session();
    session.send("Go.").await.unwrap();
    let messages = session.fork().await.unwrap().resume().await.unwrap().messages;
    assert_eq!(times_heard(&messages, "booked"), 1);
}
