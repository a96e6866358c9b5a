//! A guess says nothing, and the real work says its words once.

use std::time::Duration;

use headstart::{
    Agent,
    policy::Hooks,
    read_ahead::{Conversation, Guess, Prediction, ReadAhead},
    session::Session,
    tool::tool_fn,
};
use headstart_sim::{Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

use super::{speech, spoken};
use crate::{conversing::*, support::*};

#[tokio::test(start_paused = true)]
async fn a_read_that_speaks_does_so_once_and_only_when_the_model_asks_for_it() {
    // The guess tries to speak before the real call comes, or while that call waits for it.
    for (delay, is_asked_for) in [(0, true), (200, true), (0, false)] {
        let lookup = tool_fn("lookup", "Is slow.", async |op: Op, cx| {
            let session = Session::of(&cx).clone();
            let filler = tokio::spawn(async move {
                sleep(ms(op.ms)).await;
                session.say("One moment. ").await
            });
            _ = filler.await;
            Ok("Found.")
        });
        let first = Turn::new().first_token(ms(100));
        let first = if is_asked_for { first.op("lookup", "a", delay) } else { first.text("Done.") };
        let agent = Agent::builder(one_turn(first)).read_ahead(ReadAhead::new());
        let session = spoken(agent.tool(lookup.pure().read_ahead(Duration::from_secs(60))));
        session.read_ahead([Guess::new("lookup", json!({"key": "a", "ms": delay}))]).await.unwrap();

        let (events, outcome) = watch(session.send("Go.")).await;
        let expected = if is_asked_for { "One moment. Done." } else { "Done." };
        assert_eq!([speech(&events), said(&session).concat()], [expected; 2]);
        assert!(texts(&outcome.unwrap()).iter().all(|text| text == "Found."));
    }
}

#[tokio::test(start_paused = true)]
async fn a_prompt_hook_does_not_speak_for_a_draft() {
    let hooks = Hooks::new().on_prompt(async |blocks, cx| {
        Session::of(&cx).say("Right.").await?;
        Ok(blocks)
    });
    let ahead = ReadAhead::new().extra_requests(1.0);
    let session = spoken(Agent::builder(echo()).hooks(hooks).read_ahead(ahead));
    session.draft("Hi.").unwrap();
    quiet().await;
    assert!(session.messages().is_empty());
    session.send("Hi.").await.unwrap();
    assert_eq!(said(&session), ["Right.", "re: Hi."]);
}

#[tokio::test(start_paused = true)]
async fn filler_does_not_hide_the_latest_results_from_a_predictor() {
    let after_results = |conversation: &Conversation| {
        let results = conversation.messages().last().unwrap().results();
        let guess = || Guess::new("read", json!({"key": "b", "ms": 10}));
        Vec::from_iter(results.map(|_| Prediction::new([guess()], 1.0)))
    };
    let second = Turn::new().first_token(ms(100)).read("b", 10);
    let sim = Sim::new([Turn::new().write("a", 100), second, "Done.".into()]);
    let world = World::default();
    let tools = [world.read().read_ahead(Duration::from_secs(60)), world.write()];
    let ahead = ReadAhead::new().predict(after_results);
    let session = spoken(Agent::builder(sim).tools(tools).read_ahead(ahead));
    let run = session.send("Go.").start();
    sleep(ms(50)).await;
    session.say("One moment.").await.unwrap();
    assert!(kinds(&watch(run).await.0).contains(&"guess_taken".to_owned()));
}
