use headstart::{
    ErrorKind,
    message::{Block, Notice, Tokens},
    policy::Hooks,
    store::MemoryStore,
};
use tokio::time::sleep;

use super::*;
use crate::conversing::stored;

#[tokio::test(start_paused = true)]
async fn a_draft_starts_the_model_and_goes_on_through_its_reads() {
    for (lead, wait) in [(300, 2900), (1500, 1700), (5000, 0)] {
        let (world, sim) = (World::default(), lookups());
        let session = agent(&world, &sim, drafts_only()).build().unwrap().session();
        session.draft(ASK).unwrap();
        sleep(ms(lead)).await;
        assert!(session.messages().is_empty());
        let outcome = session.send(ASK).await.unwrap();
        assert_eq!((&*outcome.text, first_word(&outcome)), (ANSWER, wait));
        assert_eq!((sim.request_count(), world.log().len()), (3, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_draft_runs_no_write_and_no_read_behind_one() {
    let turns = vec![slow().read("a", 10).write("b", 10).read("b", 10), "Done.".into()];
    let (world, sim) = (World::default(), Sim::by_history([("Add one.", turns)]));
    let session = agent(&world, &sim, drafts_only()).build().unwrap().session();
    session.draft("Add one.").unwrap();
    sleep(ms(5000)).await;
    assert_eq!((world.log(), sim.request_count()), (vec!["read a".to_owned()], 1));
    let outcome = session.send("Add one.").await.unwrap();
    assert_eq!(
        (texts(&outcome), taken(&outcome)),
        (["0", "1", "1"].map(String::from).into(), vec![true])
    );
}

#[tokio::test(start_paused = true)]
async fn a_wrong_draft_is_not_said_stored_or_waited_for() {
    let (world, sim, store) = (World::default(), lookups(), MemoryStore::new());
    let agent = agent(&world, &sim, drafts_only()).store(store.clone()).build().unwrap();
    let session = agent.open("ada").await.unwrap();
    session.draft("What are apples").unwrap();
    sleep(ms(500)).await;
    let outcome = session.send(ASK).await.unwrap();
    assert_eq!(
        (&*outcome.text, first_word(&outcome), taken(&outcome)),
        (ANSWER, 3200, vec![false])
    );
    assert!(!format!("{:?}", stored(&store, "ada").await).contains("apples"));
}

#[tokio::test(start_paused = true)]
async fn partial_words_start_reads_and_no_request_and_end_an_earlier_draft() {
    let (world, sim) = (World::default(), lookups());
    let session = agent(&world, &sim, in_turn(&["a", "b"], 0.9)).build().unwrap().session();
    session.partial("What are").unwrap();
    sleep(ms(300)).await;
    assert_eq!((world.log().len(), sim.request_count()), (2, 0));
    session.draft("What are a").unwrap();
    sleep(ms(300)).await;
    session.partial("What are a and").unwrap();
    sleep(ms(300)).await;
    session.draft(ASK).unwrap();
    sleep(ms(300)).await;
    let outcome = session.send(ASK).await.unwrap();
    assert_eq!((first_word(&outcome), world.log().len()), (700, 2));
    assert_eq!(taken(&outcome), [false, true, true, true]);
    assert!(outcome.timeline.guessed_requests[0].ended.is_zero());
}

#[tokio::test(start_paused = true)]
async fn a_draft_matches_exactly_unless_case_and_punctuation_are_ignored() {
    for (is_lenient, said, kept) in [
        (false, "what are a and b", "what are a and b"),
        (true, "what are a and b", ASK),
        (true, "What are a and c?", "What are a and c?"),
    ] {
        let settings = drafts_only().ignore_case_and_punctuation(is_lenient);
        let session = agent(&World::default(), &lookups(), settings).build().unwrap().session();
        session.draft(ASK).unwrap();
        sleep(ms(300)).await;
        let outcome = session.send(said).await.unwrap();
        assert_eq!((&*outcome.messages[0].text(), taken(&outcome)), (kept, vec![kept == ASK]));
    }
}

#[tokio::test(start_paused = true)]
async fn hooks_vet_a_draft_and_can_tell_that_it_is_one() {
    let (world, sim) = (World::default(), lookups());
    let log = world.clone();
    let hooks = Hooks::new().on_prompt(move |blocks, cx| {
        log.note(format!("guess: {}", cx.is_guess()));
        let is_rude = blocks[0].as_text() == Some("Rude.");
        async move { if is_rude { Err("refused".into()) } else { Ok(vec![Block::text(ASK)]) } }
    });
    let session = agent(&world, &sim, drafts_only()).hooks(hooks).build().unwrap().session();
    for words in ["Rude.", "My PIN is 4711."] {
        session.draft(words).unwrap();
        sleep(ms(300)).await;
    }
    let outcome = session.send("My PIN is 4711.").await.unwrap();
    assert_eq!(world.log()[..3], ["guess: true", "guess: true", "guess: false"]);
    assert_eq!((taken(&outcome), sim.request_count()), (vec![true], 3));
    assert!(sim.requests().iter().all(|asked| asked.first_user_text() == ASK));
}

#[tokio::test(start_paused = true)]
async fn a_notice_that_arrives_after_a_draft_is_not_lost() {
    let sim = Sim::from_fn(|asked| slow().text(format!("{} messages", asked.messages().len())));
    let session = agent(&World::default(), &sim, drafts_only()).build().unwrap().session();
    session.draft(ASK).unwrap();
    sleep(ms(100)).await;
    session.post(Notice::new("bank", json!("overdrawn"))).await.unwrap();
    sleep(ms(2000)).await;
    let outcome = session.send(ASK).await.unwrap();
    assert_eq!(outcome.text, "3 messages");
    assert_has(outcome.messages[0].text(), "overdrawn");
}

#[tokio::test(start_paused = true)]
async fn a_draft_during_a_run_begins_when_that_has_ended() {
    let sim = Sim::by_history([("One.", vec![slow().text("1")]), ("Two.", vec![slow().text("2")])]);
    let session = agent(&World::default(), &sim, drafts_only()).build().unwrap().session();
    let first = session.send("One.").start();
    sleep(ms(500)).await;
    session.draft("Two.").unwrap();
    first.await.unwrap();
    sleep(ms(400)).await;
    assert_eq!(first_word(&session.send("Two.").await.unwrap()), 600);
}

#[tokio::test(start_paused = true)]
async fn a_taken_reply_shows_that_the_server_has_cut_the_prompt() {
    let prompt = "word ".repeat(8000);
    let sim = Sim::from_fn(|_| slow().text(ANSWER).usage(Tokens::new(4096, 5)));
    let session = agent(&World::default(), &sim, drafts_only()).build().unwrap().session();
    session.draft(&prompt).unwrap();
    sleep(ms(300)).await;
    let (events, _) = watch(session.send(prompt)).await;
    assert_eq!(sim.request_count(), 1);
    assert_has(format!("{events:?}"), "seems to drop part of it");
}

#[tokio::test(start_paused = true)]
async fn another_caller_takes_no_guessed_reply() {
    for is_same in [false, true] {
        let session =
            agent(&World::default(), &lookups(), drafts_only()).build().unwrap().session();
        session.draft(ASK).unwrap();
        sleep(ms(300)).await;
        let run = session.send(ASK).context("Bob");
        let outcome = if is_same { run.same_caller() } else { run }.await.unwrap();
        assert_eq!(taken(&outcome), [is_same]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_draft_is_dropped_after_a_silence_and_keeps_no_session_alive() {
    let value = std::sync::Arc::new(());
    let session = agent(&World::default(), &lookups(), drafts_only()).build().unwrap().session();
    session.set_context(value.clone());
    session.draft(ASK).unwrap();
    drop(session);
    sleep(Duration::from_secs(40)).await;
    assert_eq!(std::sync::Arc::strong_count(&value), 1);
}

#[tokio::test(start_paused = true)]
async fn a_draft_that_can_have_no_effect_is_an_error() {
    let session = Agent::builder(lookups()).build().unwrap().session();
    assert_eq!(session.draft(ASK).unwrap_err().kind(), ErrorKind::Config);
    let sim = lookups();
    let session = agent(&World::default(), &sim, drafts_only()).build().unwrap().session();
    session.draft(ASK).unwrap();
    sleep(ms(10)).await;
    session.close().await;
    assert_eq!(session.partial(ASK).unwrap_err().kind(), ErrorKind::Closed);
    sleep(ms(5000)).await;
    assert_eq!(sim.request_count(), 1, "the guess went on in a closed session");
}

#[tokio::test(start_paused = true)]
async fn a_few_false_pauses_at_the_start_do_not_turn_drafts_off() {
    let sim = Sim::from_fn(|_| slow().text(ANSWER));
    let session = agent(&World::default(), &sim, drafts_only()).build().unwrap().session();
    for words in ["What", "What are", "What are a", "What are a and", ASK] {
        session.draft(words).unwrap();
        sleep(ms(100)).await;
    }
    assert_eq!(taken(&session.send(ASK).await.unwrap()), [false, false, false, false, true]);
}
