//! What becomes of guesses when a run or a session ends.

use std::sync::{Arc, Mutex};

use headstart::{
    Budget,
    message::{Message, Tokens},
    read_ahead::Predictor,
};
use tokio::time::sleep;

use super::*;

#[tokio::test(start_paused = true)]
async fn closing_a_session_cancels_and_charges_its_guesses() {
    let budget = Budget::new();
    let agent = agent(&World::default(), &lookups(), drafts_only()).budget(budget.clone());
    let session = agent.build().unwrap().session();
    session.draft(ASK).unwrap();
    sleep(ms(10)).await;
    session.close().await;
    let charged = budget.usage();
    assert!(charged.tokens().total() > 0);
    sleep(ms(5000)).await;
    assert_eq!(budget.usage(), charged);
}

#[tokio::test(start_paused = true)]
async fn a_draft_that_interrupts_a_run_is_asked_about_with_the_note_on_that() {
    let sim = Sim::from_fn(|_| slow().text(ANSWER));
    let session = agent(&World::default(), &sim, drafts_only()).build().unwrap().session();
    let first = session.send("One.").start();
    sleep(ms(500)).await;
    session.draft("Two.").unwrap();
    session.interrupt();
    first.await.unwrap();
    sleep(ms(400)).await;
    assert_eq!(taken(&session.send("Two.").await.unwrap()), [true]);
}

#[tokio::test(start_paused = true)]
async fn a_predictor_is_told_the_last_reply_of_a_query() {
    struct Listener(Arc<Mutex<Vec<String>>>);
    impl Predictor for Listener {
        fn predict(&self, _: &Conversation) -> Vec<Prediction> {
            Vec::new()
        }

        fn observe(&self, _: &Conversation, reply: &Message) {
            self.0.lock().unwrap().push(reply.text());
        }
    }
    let at_once = Sim::from_fn(|_| Turn::new().text(ANSWER));
    for (sim, expected) in [(lookups(), &["", "", ANSWER][..]), (at_once, &[ANSWER])] {
        let told = Arc::<Mutex<_>>::default();
        let settings = ReadAhead::new().predict(Listener(told.clone()));
        agent(&World::default(), &sim, settings).build().unwrap().query(ASK).await.unwrap();
        sleep(ms(1)).await;
        assert_eq!(*told.lock().unwrap(), expected);
    }
}

/// The speculator gives guesses up on one thread while the loop takes them, or ends, on another.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn on_many_threads_each_request_is_in_exactly_one_outcome() {
    let sim = Sim::from_fn(|asked| {
        let turn = match asked.messages().last().unwrap().results().next().is_none() {
            true => Turn::new().read("a", 0),
            false => Turn::new().text(ANSWER),
        };
        turn.usage(Tokens::new(100, 0))
    });
    let predict = |conversation: &Conversation| {
        let read = |key| Prediction::new([Guess::new("read", json!({"ms": 0, "key": key}))], 0.9);
        let is_prompt = conversation.messages().last().unwrap().results().next().is_none();
        Vec::from_iter(["a", "b"].map(read).into_iter().filter(|_| is_prompt))
    };
    let settings = drafts_only().extra_requests(100.0).predict(predict);
    let agent = agent(&World::default(), &sim, settings).build().unwrap();
    let conversations = (0..50).map(|_| {
        let (session, budget) = (agent.session(), Budget::new());
        session.set_budget(budget.clone());
        tokio::spawn(async move {
            let mut reported = 0;
            for _ in 0..3 {
                session.draft(ASK).unwrap();
                tokio::task::yield_now().await;
                let outcome = session.send(ASK).await.unwrap();
                assert_eq!(outcome.text, ANSWER);
                reported += outcome.usage.tokens().total();
            }
            session.close().await;
            assert_eq!(reported, budget.usage().tokens().total());
        })
    });
    futures_util::future::try_join_all(conversations).await.unwrap();
}
