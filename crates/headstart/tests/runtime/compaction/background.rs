//! Summaries that are written in the background, and how much room a summary frees.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use headstart::{
    Agent, AgentBuilder, Budget, Compaction,
    event::{Outcome, Stop},
    message::Message,
    model::RequestKind,
    session::Session,
    store::MemoryStore,
    tool::tool_fn,
};
use headstart_sim::{Conversation, Gate, Sim, Turn};

use crate::{conversing::*, support::*};

const WINDOW: u64 = 10_000;

/// A model that dumps a page in each of `rounds` rounds of 100 ms, and answers the requests for a
/// summary with `summary`.
fn reader(rounds: usize, summary: impl Fn(&Conversation) -> Turn + Send + Sync + 'static) -> Sim {
    let turns = Arc::new(AtomicUsize::new(0));
    let sim = Sim::from_fn(move |asked| {
        if asked.request().kind != RequestKind::Turn {
            return summary(asked);
        }
        let turn = Turn::new().first_token(ms(100)).thinking("Hm.");
        match turns.fetch_add(1, Ordering::Relaxed) {
            round if round < rounds => turn.op("dump", &format!("page {round}."), 0),
            _ => turn.text("Done."),
        }
    });
    sim.with_context_window(WINDOW)
}

fn gist_after(millis: u64) -> impl Fn(&Conversation) -> Turn {
    move |_| Turn::new().first_token(ms(millis)).text("The gist.")
}

fn gist_at(gate: &Gate) -> impl Fn(&Conversation) -> Turn + use<> {
    let gate = gate.clone();
    move |_| Turn::new().text("The gist.").gate(&gate)
}

/// An agent whose pages have this many tokens.
fn agent(sim: &Sim, tokens: usize) -> AgentBuilder {
    let dump =
        tool_fn(
            "dump",
            "Dumps.",
            move |op: Op, _| async move { Ok(op.key + &"word".repeat(tokens)) },
        );
    let compaction = Compaction::new().in_background(true);
    Agent::builder(sim.clone()).tool(dump).compaction(compaction).max_rounds(200)
}

fn of_kind(sim: &Sim, kind: RequestKind) -> Vec<Conversation> {
    sim.requests().into_iter().filter(|asked| asked.request().kind == kind).collect()
}

fn waited(outcome: &Outcome) -> u128 {
    outcome.timeline.analysis().breakdown.compaction.as_millis()
}

fn is_summarised(session: &Session) -> bool {
    session.messages()[0].text().contains("The gist.")
}

#[tokio::test(start_paused = true)]
async fn the_run_never_waits_and_no_round_is_lost() {
    let sim = reader(80, gist_after(500));
    let agent = agent(&sim, 250).store(MemoryStore::new()).build().unwrap();
    let (events, outcome) = watch(agent.session().send("Read it all.").into_query()).await;
    let outcome = outcome.unwrap();

    assert_eq!((outcome.timeline.ended, waited(&outcome)), (ms(8100), 0));
    assert_eq!(sim.rejections(), [""; 0]);
    let summaries = of_kind(&sim, RequestKind::FollowUp);
    assert_eq!(summaries.len(), 3);
    assert_eq!(kinds(&events).iter().filter(|kind| *kind == "compacted").count(), 3);
    assert_eq!(times_heard(&outcome.messages, "Read it all."), 1);
    let read = summaries.iter().flat_map(Conversation::messages).chain(outcome.messages.iter());
    let read: String = read.map(Message::to_string).collect();
    (0..80).for_each(|round| assert!(read.contains(&format!("page {round}.word")), "{round}"));
    assert_eq!(agent.open(&outcome.session).await.unwrap().messages(), outcome.messages);
}

#[tokio::test(start_paused = true)]
async fn the_request_for_a_summary_extends_one_of_the_conversation() {
    let sim = reader(30, gist_after(0));
    ask(agent(&sim, 250).system("Be brief.")).await;
    let summary = &of_kind(&sim, RequestKind::FollowUp)[0];
    let (_, shared) = summary.messages().split_last().unwrap();
    assert!(of_kind(&sim, RequestKind::Turn).iter().any(|turn| turn.messages() == shared));
    assert_eq!((summary.system(), summary.tool_names()), ("Be brief.", vec!["dump"]));
}

#[tokio::test(start_paused = true)]
async fn a_model_that_goes_on_with_its_task_is_given_a_transcript_instead() {
    let sim = reader(30, |asked| match asked.request().kind {
        RequestKind::FollowUp => Turn::new().text("Next.").op("dump", "stray", 0),
        _ => "The gist.".into(),
    });
    let outcome = ask(agent(&sim, 250)).await;
    assert_has(outcome.messages[0].text(), "The gist.");
    assert_eq!((outcome.timeline.calls.len(), waited(&outcome)), (30, 0));
}

#[tokio::test(start_paused = true)]
async fn at_the_threshold_the_run_waits_for_the_summary_that_is_under_way() {
    let sim = reader(35, gist_after(5000));
    let outcome = ask(agent(&sim, 250)).await;
    assert!((4000..5000).contains(&waited(&outcome)), "{}", waited(&outcome));
    assert_eq!(sim.request_count(), 36 + 1);
    assert!(sim.requests().iter().all(|asked| asked.tokens() < WINDOW * 8 / 10));
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_is_too_long_takes_the_summary_that_is_under_way() {
    let gate = Gate::new();
    let sim = reader(25, gist_at(&gate));
    let session = agent(&sim, 250).build().unwrap().session();
    session.send("First.").await.unwrap();
    let full = Sim::new([Turn::too_long(), "Done.".into()]);
    let run = session.send("Second.").model(full.clone()).start();
    quiet().await;
    gate.open();
    assert_eq!(run.await.unwrap().text, "Done.");
    assert_has(full.requests()[1].first_user_text(), "The gist.");
    assert_eq!(full.requests()[1].last_user_text(), "Second.");
}

#[tokio::test(start_paused = true)]
async fn after_a_failure_it_is_left_to_the_threshold() {
    let failures = AtomicUsize::new(0);
    let sim = reader(35, move |_| match failures.fetch_add(1, Ordering::Relaxed) {
        0 | 1 => Turn::status(400),
        _ => Turn::new().first_token(ms(70)).text("The gist."),
    });
    let outcome = ask(agent(&sim, 250)).await;
    assert_has(outcome.messages[0].text(), "The gist.");
    // The transcript is read in two parts.
    assert_eq!((of_kind(&sim, RequestKind::FollowUp).len(), waited(&outcome)), (1, 140));
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_an_interrupt_and_the_next_run_applies_it() {
    let (gate, store) = (Gate::new(), MemoryStore::new());
    let sim = reader(40, gist_at(&gate));
    let session = agent(&sim, 250).store(store.clone()).build().unwrap().session();
    let run = session.send("Go.").start();
    gate.reached().await;
    session.interrupt();
    assert_eq!(run.await.unwrap().stop, Stop::Interrupted);
    assert!(!is_summarised(&session));

    gate.open();
    quiet().await;
    assert!(!is_summarised(&session));
    let next = Sim::new(["Done."]);
    session.resume().model(next.clone()).await.unwrap();
    assert_has(next.requests()[0].first_user_text(), "The gist.");
    let restarted = agent(&sim, 250).store(snapshot(&store, session.id()).await).build().unwrap();
    assert!(is_summarised(&restarted.open(session.id()).await.unwrap()));
    assert_eq!(sim.rejections(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_the_history_is_whole_and_the_summary_is_begun_again() {
    let (gate, store) = (Gate::new(), MemoryStore::new());
    let session = agent(&reader(40, gist_at(&gate)), 250).store(store.clone());
    let session = session.build().unwrap().session();
    let _run = session.send("Go.").start();
    gate.reached().await;
    let (left, before) = (snapshot(&store, session.id()).await, session.messages());

    let sim = reader(3, gist_after(150));
    let reopened = agent(&sim, 250).store(left).build().unwrap().open(session.id()).await.unwrap();
    assert_eq!(reopened.messages(), before);
    assert_eq!(waited(&reopened.resume().await.unwrap()), 0);
    assert!(is_summarised(&reopened));
}

#[tokio::test(start_paused = true)]
async fn a_query_closes_its_summary_and_pays_for_it_and_so_does_a_session_that_is_closed() {
    let (sim, budget) = (reader(25, gist_at(&Gate::new())), Budget::new());
    let outcome = ask(agent(&sim, 250).budget(budget.clone())).await;
    let asked: u64 = sim.requests().iter().map(Conversation::tokens).sum();
    assert_eq!((outcome.timeline.ended, sim.request_count()), (ms(2600), 26 + 1));
    assert_eq!((outcome.usage.tokens().prompt(), budget.usage().tokens().prompt()), (asked, asked));

    let agent = agent(&reader(25, gist_at(&Gate::new())), 250).build().unwrap();
    let session = agent.session();
    session.send("Go.").await.unwrap();
    assert!(agent.shutdown(ms(1)).await);
}

#[tokio::test(start_paused = true)]
async fn large_rounds_are_not_summarised_one_by_one() {
    for in_background in [false, true] {
        for knows_window in [true, false] {
            let sim = reader(40, gist_after(0));
            let small = Sim::from_fn(gist_after(0));
            let compaction = Compaction::new().in_background(in_background).model(small.clone());
            let agent = agent(&sim, 1800).compaction(compaction).build().unwrap();
            let run = agent.query("Go.");
            // `Raw` hides the window, and with no events of its own breaks its first reply.
            let run = if knows_window { run } else { run.model(Raw::new([], &sim)) };
            assert_eq!(run.await.unwrap().text, "Done.");
            assert!(small.request_count() <= 14, "{}", small.request_count());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_system_prompt_does_not_cause_a_summary_in_every_round() {
    let sim = reader(40, gist_after(0));
    ask(agent(&sim, 100).system("word".repeat(6200))).await;
    assert!((1..=6).contains(&of_kind(&sim, RequestKind::FollowUp).len()));
}

/// A session whose last run, of one round, began a summary that waits at `gate`. Also returns the
/// index of that run's prompt.
async fn chat_until_a_summary_begins(gate: &Gate) -> (Session, Sim, usize) {
    let summary = gist_at(gate);
    let sim = Sim::from_fn(move |asked| match asked.request().kind {
        RequestKind::Turn => "word".repeat(500).into(),
        _ => summary(asked),
    });
    let sim = sim.with_context_window(WINDOW);
    let session = agent(&sim, 0).build().unwrap().session();
    loop {
        let prompt = session.messages().len();
        session.send("More.").await.unwrap();
        quiet().await;
        if !of_kind(&sim, RequestKind::FollowUp).is_empty() {
            return (session, sim, prompt);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_summary_is_dropped_if_anything_that_its_writer_read_has_been_rewound() {
    for (kept_of_last_run, is_applied) in [(0, false), (1, true)] {
        let gate = Gate::new();
        let (session, _, prompt) = chat_until_a_summary_begins(&gate).await;
        session.rewind(prompt + kept_of_last_run).await.unwrap();
        gate.open();
        quiet().await;
        session.send("Something else.").model(Sim::new(["Done."])).await.unwrap();
        assert_eq!(is_summarised(&session), is_applied, "{kept_of_last_run}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_summary_of_messages_that_were_rewound_gives_way_to_a_new_one() {
    let (session, sim, prompt) = chat_until_a_summary_begins(&Gate::new()).await;
    session.rewind(prompt).await.unwrap();
    for _ in 0..2 {
        session.send("Something else.").await.unwrap();
        quiet().await;
    }
    let summaries = of_kind(&sim, RequestKind::FollowUp);
    assert_eq!(summaries.len(), 2);
    assert!(times_heard(summaries[1].messages(), "Something else.") > 0);
}

#[tokio::test(start_paused = true)]
async fn a_fork_keeps_its_messages_when_the_summary_of_the_original_arrives() {
    let gate = Gate::new();
    let (session, _, prompt) = chat_until_a_summary_begins(&gate).await;
    let fork = session.fork_at("fork", prompt).await.unwrap();
    gate.open();
    quiet().await;
    session.send("More.").await.unwrap();
    assert_eq!((is_summarised(&session), fork.messages().len()), (true, prompt));
}

#[tokio::test(start_paused = true)]
async fn an_index_stays_good_while_the_session_is_idle() {
    let gate = Gate::new();
    let (session, _, prompt) = chat_until_a_summary_begins(&gate).await;
    let before = session.messages();
    gate.open();
    quiet().await;
    session.rewind(prompt).await.unwrap();
    assert_eq!(session.messages()[..], before[..prompt]);
}
