//! Older rounds give way to a summary.

mod background;
mod survivors;

use headstart::{
    Agent, Compaction, ErrorKind,
    event::Stop,
    message::{Block, Message, Tokens},
    model::StopReason,
    policy::Hooks,
    store::MemoryStore,
};
use headstart_sim::{Conversation, Sim, Turn};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{conversing::*, support::*};

fn summariser() -> Sim {
    Sim::from_fn(|_| "The gist.".into())
}

#[tokio::test(start_paused = true)]
async fn no_keep_size_parts_a_call_from_its_result() {
    let found = |id| Turn::new().server_result(id, "web_search", json!([]));
    let rounds = [
        Turn::new().thinking("Hm.").write("a", 0).read("b", 0),
        Turn::new().server_call("s1", "web_search", json!({})).read("a", 0),
        found("s1").thinking("So.").write("b", 0),
        Turn::new().server_call("s2", "web_search", json!({})).stop(StopReason::Paused),
        found("s2").read("c", 0),
    ];
    for (keep, at) in (0..7).flat_map(|keep| (1..=5).map(move |at| (keep, at))) {
        let mut turns = rounds.to_vec();
        turns.insert(at, Turn::too_long());
        let sim = Sim::new(turns.into_iter().chain([Turn::new().thinking("Ah.").text("Done.")]));
        let (world, small) = (World::default(), summariser());
        let compaction = Compaction::new().keep_rounds(keep).model(small.clone());
        let agent = world.agent(&sim).compaction(compaction).store(MemoryStore::new());
        let agent = agent.build().unwrap();
        let (events, outcome) = watch(agent.session().send("Count the stock.").into_query()).await;

        let outcome = outcome.unwrap_or_else(|error| panic!("keep {keep}, at {at}: {error}"));
        assert_eq!((outcome.text.as_str(), world.log().len()), ("Done.", 5));
        assert_has(outcome.messages[0].text(), "The gist.");
        assert_eq!(times_heard(&outcome.messages, "Count the stock."), 1);
        assert_has(small.requests()[0].last_user_text(), "\"task\":\"Count the stock.\"");
        assert!(kinds(&events).contains(&"compacted".to_owned()));
        assert_eq!(agent.open(&outcome.session).await.unwrap().messages(), outcome.messages);
    }
}

#[tokio::test(start_paused = true)]
async fn it_happens_before_the_window_is_full() {
    let sim = Sim::from_fn(|_| "word ".repeat(80).into()).with_context_window(1000);
    let small = summariser();
    let agent = Agent::builder(sim.clone()).compaction(Compaction::new().model(small.clone()));
    let session = agent.build().unwrap().session();
    for n in 0..30 {
        session.send(format!("Question {n}.")).await.unwrap();
    }
    assert_eq!(sim.request_count(), 30, "no request was too long");
    assert!((4..10).contains(&small.request_count()), "{}", small.request_count());
    assert_eq!(times_heard(&session.messages(), "Question 25."), 1);
}

#[tokio::test(start_paused = true)]
async fn a_summariser_with_a_small_window_still_reads_everything() {
    let limited =
        Sim::from_fn(|it| if it.tokens() > 600 { Turn::too_long() } else { "Gist.".into() });
    for small in [summariser().with_context_window(600), limited] {
        let compaction = Compaction::new().keep_rounds(0).model(small.clone());
        let session = Agent::builder(echo()).compaction(compaction).build().unwrap().session();
        for n in 0..10 {
            session.send(format!("Fact {n}. {}", "東京 ".repeat(40))).await.unwrap();
        }
        let full = Sim::new([Turn::too_long(), "Done.".into()]);
        session.send("Sum up.").model(full).await.unwrap();

        let fitting = small.requests().into_iter().filter(|asked| asked.tokens() <= 600);
        let parse = |asked: Conversation| serde_json::from_str(asked.last_user_text()).unwrap();
        let parts: Vec<Value> = fitting.map(parse).collect();
        let read: String = parts.iter().map(|part| part["transcript"].as_str().unwrap()).collect();
        (0..10).for_each(|n| assert_has(&read, &format!("user: Fact {n}.")));
        assert_has(parts[1]["summary_so_far"].as_str().unwrap(), "ist.");
    }
}

#[tokio::test(start_paused = true)]
async fn a_summary_that_fails_leaves_the_history_as_it_was() {
    let failures = [
        Turn::too_long(),
        Turn::status(400),
        Turn::new(),
        Turn::new().text("The g").stop(StopReason::MaxTokens),
    ];
    for failure in failures {
        let small = Sim::from_fn(move |_| failure.clone());
        let sim = Sim::new(["One.".into(), "Two.".into(), Turn::too_long()]);
        let agent = Agent::builder(sim).compaction(Compaction::new().model(small.clone()));
        let session = agent.build().unwrap().session();
        session.send("First.").await.unwrap();
        let before = session.send("Second.").await.unwrap().messages;

        assert_eq!(session.send("Third.").await.unwrap_err().kind(), ErrorKind::ContextTooLong);
        assert_eq!(session.messages()[..4], before[..]);
        assert!(small.request_count() <= 7);
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_always_says_too_long_is_asked_a_few_times() {
    let (full, small) = (Sim::from_fn(|_| Turn::too_long()), summariser());
    let agent = Agent::builder(echo()).compaction(Compaction::new().model(small.clone()));
    let session = agent.build().unwrap().session();
    for _ in 0..8 {
        session.send("More.").await.unwrap();
    }
    let failure = session.send("Last.").model(full.clone()).await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::ContextTooLong);
    assert_eq!((full.request_count(), small.request_count()), (4, 3));
    assert_eq!(session.resume().model(echo()).await.unwrap().text, "re: Last.");
}

#[tokio::test(start_paused = true)]
async fn one_oversized_prompt_does_not_ruin_the_session() {
    let (sim, small) = (echo().with_context_window(500), summariser());
    let agent = Agent::builder(sim).compaction(Compaction::new().model(small.clone()));
    let session = agent.build().unwrap().session();
    session.send("Hi.").await.unwrap();
    let failure = session.send("word ".repeat(1000)).await.unwrap_err();
    assert_eq!((failure.kind(), small.request_count()), (ErrorKind::ContextTooLong, 1));
    assert_eq!(session.send("Forget that.").await.unwrap().text, "re: Forget that.");
}

#[tokio::test(start_paused = true)]
async fn what_a_prompt_hook_removes_stays_out_of_the_summary() {
    let sim =
        Sim::new([Turn::new().read("a", 0), Turn::too_long(), "Gist.".into(), "Done.".into()]);
    let redact = Hooks::new().on_prompt(|_, _| async { Ok(vec![Block::text("My PIN is ****.")]) });
    let agent = World::default().agent(&sim).hooks(redact).build().unwrap();
    agent.query("My PIN is 1234.").await.unwrap();
    assert!(!format!("{:?}", sim.requests()).contains("1234"));
    assert_has(sim.requests()[3].last_user_text(), "****");
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_does_not_wait_for_the_summary() {
    let sim = Sim::new(["One.".into(), Turn::too_long(), Turn::new().first_token(ms(9000))]);
    let session = Agent::builder(sim).build().unwrap().session();
    session.send("First.").await.unwrap();
    let run = session.send("Second.").start();
    sleep(ms(50)).await;
    session.interrupt();
    let outcome = run.await.unwrap();
    assert_eq!((outcome.stop, outcome.timeline.ended), (Stop::Interrupted, ms(50)));
    assert_eq!(outcome.messages[0], Message::user("First."));
}

#[tokio::test(start_paused = true)]
async fn it_can_be_turned_off_and_its_threshold_is_checked() {
    let sim = Sim::new([Turn::new().read("a", 0), Turn::too_long()]);
    let agent = World::default().agent(&sim).compaction(None).build().unwrap();
    assert_eq!(agent.query("Go.").await.unwrap_err().kind(), ErrorKind::ContextTooLong);
    let percent = Agent::builder(sim).compaction(Compaction::new().threshold(80.0));
    assert_has(percent.build().unwrap_err().to_string(), "from 0 to 1");
}

#[tokio::test(start_paused = true)]
async fn a_large_result_is_condensed_with_its_purpose_in_view() {
    let dump = headstart::tool::tool_fn("dump", "Dumps.", async |_: Op, _| Ok("row ".repeat(500)));
    let (sim, small) = (one_turn(Turn::new().op("dump", "orders", 0)), summariser());
    let hooks = Hooks::new().condense_with(small.clone(), 200);
    let outcome = ask(Agent::builder(sim).tool(dump).hooks(hooks)).await;
    assert_has(&texts(&outcome)[0], "The gist.");
    assert_has(small.requests()[0].last_user_text(), "Go.");
    assert_has(small.requests()[0].last_user_text(), "orders");
}

#[tokio::test(start_paused = true)]
async fn usage_summed_over_server_calls_is_not_taken_for_the_size_of_the_history() {
    let search = Turn::new().server_call("s", "web_search", json!({}));
    let search = search.server_result("s", "web_search", json!([]));
    for (turn, compactions) in [(search, 0), (Turn::new(), 1)] {
        let big = turn.read("b", 0).usage(Tokens::new(90_000, 10));
        let turns = [Turn::new().read("a", 0), big, "Done.".into()];
        let (sim, small) = (Sim::new(turns).with_context_window(100_000), summariser());
        let compaction = Compaction::new().keep_rounds(1).model(small.clone());
        let agent = World::default().agent(&sim).compaction(compaction).build().unwrap();
        agent.query("Go.").await.unwrap();
        assert_eq!(small.request_count(), compactions);
    }
}
