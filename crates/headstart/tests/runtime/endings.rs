//! Runs that end with no whole answer, and what they leave for the next.

use headstart::{
    Agent, Budget, Error, ErrorKind,
    event::Stop,
    message::{CallStatus, Message, Notice},
    model::{Model, ModelInfo, ReplyStream, Request},
    store::MemoryStore,
    tool::{DynTool, raw_tool},
};
use headstart_sim::{Fault, Sim, Turn};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_not_whole_is_an_error_that_carries_the_outcome() {
    let cut = Turn::new().text("The dose is 1").fail(Fault::MaxTokens);
    let refused = Turn::new().text("The dose is").fail(Fault::Refusal);
    let working = Turn::new().text("Looking.").read("a", 0);
    let cases = [
        (cut, u64::MAX, Stop::MaxTokens, ErrorKind::Limit, "The dose is 1", "token limit"),
        (refused, u64::MAX, Stop::Refusal, ErrorKind::Refused, "", "refused"),
        (working.clone(), u64::MAX, Stop::MaxRounds, ErrorKind::Limit, "Looking.", "`max_rounds`"),
        (working, 1, Stop::Budget, ErrorKind::Limit, "Looking.", "budget"),
    ];
    for (turn, tokens, stop, kind, text, cause) in cases {
        let agent = World::default().agent(&one_turn(turn)).max_rounds(1).build().unwrap();
        let run = agent.query("What is the dose?").budget(Budget::new().tokens(tokens));
        let failure = run.await.unwrap_err();
        let outcome = failure.outcome();
        assert_eq!((&outcome.stop, failure.kind(), &*outcome.text), (&stop, kind, text));
        assert_has(failure.to_string(), cause);
    }
}

#[tokio::test(start_paused = true)]
async fn the_outcome_has_what_was_said_before_the_answer() {
    let first = Turn::new().text("Your order has shipped.").read("a", 0);
    let sim = Sim::new([first, Turn::new().read("a", 0), "Anything else?".into()]);
    let outcome = ask(World::default().agent(&sim)).await;
    assert_eq!(outcome.text, "Anything else?");
    assert_eq!(outcome.full_text, "Your order has shipped.\n\nAnything else?");
}

/// Refuses each request in which the word appears.
#[derive(Clone)]
struct Filtered(&'static str, Sim);

impl Model for Filtered {
    fn name(&self) -> &str {
        "filtered"
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        if !request.messages.iter().any(|message| message.to_string().contains(self.0)) {
            return self.1.stream(request);
        }
        let words = "The prompt triggered the content management policy.";
        Box::pin(futures_util::stream::iter([Err(Error::new(ErrorKind::InvalidRequest, words))]))
    }
}

/// A write whose output is refused.
fn fetch() -> DynTool {
    let schema = serde_json::json!({"type": "object"});
    raw_tool("fetch", "Fetches.", schema, |_, _| async {
        tokio::time::sleep(ms(1_000)).await;
        Ok("A forbidden-word.")
    })
}

/// All the messages of the latest request.
fn last_asked(sim: &Sim) -> String {
    sim.requests().last().unwrap().messages().iter().map(Message::to_string).collect()
}

#[tokio::test(start_paused = true)]
async fn a_filtered_prompt_does_not_block_the_next_even_after_a_restart() {
    let (sim, store) = (Sim::new(["Hello.", "We open at nine."]), MemoryStore::new());
    let open = async || {
        let agent = Agent::builder(Filtered("forbidden-word", sim.clone())).store(store.clone());
        agent.build().unwrap().open("ada").await.unwrap()
    };
    let session = open().await;
    session.send("Hi.").await.unwrap();
    session.send("A forbidden-word.").await.unwrap_err();
    session.close().await;

    let outcome = open().await.send("When do you open?").await.unwrap();
    assert_eq!((&*outcome.text, outcome.messages[0].text()), ("We open at nine.", "Hi.".into()));
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn a_filtered_result_is_left_out_and_its_write_is_not_forgotten() {
    let sim = Sim::new([Turn::new().raw_call("fetch", "{}"), "We open at nine.".into()]);
    let agent = Agent::builder(Filtered("forbidden-word", sim.clone())).tool(fetch());
    let session = agent.build().unwrap().session();
    session.send("Fetch it.").await.unwrap_err();
    let outcome = session.send("When do you open?").await.unwrap();
    assert_eq!(statuses(&outcome), [CallStatus::Finished]);
    assert_has(&texts(&outcome)[0], "left out");
    assert_eq!(sim.rejections(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_prompt_goes_whole_to_another_model_and_not_with_the_next_prompt() {
    let said = |messages: &[Message]| messages.iter().any(|it| it.text() == "Pick a lock.");
    for resumes in [true, false] {
        let sim = Sim::new([Turn::new().fail(Fault::Refusal), "Yes.".into()]);
        let session = Agent::builder(sim.clone()).build().unwrap().session();
        session.send("Pick a lock.").await.unwrap_err();
        if resumes {
            session.resume().model(Sim::new(["Like this."])).await.unwrap();
        }
        session.send("Is it raining?").await.unwrap();
        assert_eq!(said(sim.requests()[1].messages()), resumes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rewinds_reminder_of_a_filtered_result_does_not_block_the_session() {
    let sim = Sim::new([Turn::new().raw_call("fetch", "{}").id("f1"), "We open at nine.".into()]);
    let agent = Agent::builder(Filtered("forbidden-word", sim.clone())).tool(fetch());
    let session = agent.build().unwrap().session();
    session.send("Fetch it.").await.unwrap_err();
    session.rewind(0).await.unwrap();
    session.send("Fetch it again.").await.unwrap_err();

    session.send("When do you open?").await.unwrap();
    assert_has(last_asked(&sim), "f1");
}

#[tokio::test(start_paused = true)]
async fn the_model_learns_how_a_task_with_a_filtered_result_ended() {
    let sim = Sim::new([Turn::new().raw_call("fetch", "{}"), "Begun.".into(), "Yes.".into()]);
    let agent = Agent::builder(Filtered("forbidden-word", sim.clone())).tool(fetch().background());
    let session = agent.build().unwrap().session();
    session.send("Fetch it.").await.unwrap();
    tokio::time::sleep(ms(5_000)).await;

    session.send("Is it done?").await.unwrap();
    assert_has(last_asked(&sim), r#""status":"finished""#);
}

#[tokio::test(start_paused = true)]
async fn a_filtered_prompt_stays_the_users_and_blocks_no_fork() {
    let sim = Sim::new(["We open at nine."]);
    let session = Agent::builder(Filtered("forbidden-word", sim)).build().unwrap().session();
    session.send("A forbidden-word.").await.unwrap_err();

    let outcome = session.fork().await.unwrap().send("When do you open?").await.unwrap();
    assert_eq!(outcome.messages[0].user_blocks(), Message::user("A forbidden-word.").blocks());
}

#[tokio::test(start_paused = true)]
async fn a_filtered_prompt_is_not_the_task_of_a_run_that_a_notice_begins() {
    let sim = Sim::new(["Hello.".into(), Turn::new().raw_call("task", "{}"), "Done.".into()]);
    let schema = serde_json::json!({"type": "object"});
    let task =
        raw_tool("task", "The task.", schema, |_, cx| async move { Ok(cx.prompt().to_owned()) });
    let agent = Agent::builder(Filtered("forbidden-word", sim.clone())).tool(task);
    let session = agent.build().unwrap().session();
    session.send("Watch my order.").await.unwrap();
    session.send("A forbidden-word.").await.unwrap_err();

    session.post(Notice::new("shop", serde_json::json!("shipped"))).await.unwrap();
    tokio::time::sleep(ms(5_000)).await;
    assert_eq!(sim.requests()[2].last_results()[0].text(), "Watch my order.");
}
