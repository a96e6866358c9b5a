//! What is repeated beside a summary.

use std::sync::atomic::{AtomicU32, Ordering};

use headstart::{
    Agent, Compaction,
    message::{Block, Media, Message},
    session::Session,
    tool::{ToolOutput, raw_tool},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;

use crate::conversing::*;

/// A session with a window of 50,000 tokens. Its model loads a skill of `skill_bytes`, and then reads
/// twelve long pages for each prompt, which takes a summary.
fn reader(skill_bytes: usize) -> Session {
    let rounds = AtomicU32::new(0);
    let model = Sim::from_fn(move |asked| {
        if asked.tool_names().is_empty() {
            return "Some pages have been read.".into();
        }
        match rounds.fetch_add(1, Ordering::Relaxed) {
            0 => Turn::new().call("skill", json!({"name": "tidy"})),
            round if round % 13 == 0 => "Done.".into(),
            round => Turn::new().call("page", json!({"number": round})),
        }
    });
    let object = || json!({"type": "object"});
    let page = raw_tool("page", "A page.", object(), async |_, _| Ok("word ".repeat(3_000)));
    let skill = raw_tool("skill", "A skill.", object(), move |_, _| async move {
        Ok(ToolOutput::from(format!("{} Dust the piano.", "-".repeat(skill_bytes))).pinned())
    });
    let agent = Agent::builder(model.with_context_window(50_000));
    agent.tools([page.pure(), skill.pure()]).build().unwrap().session()
}

fn summary(session: &Session) -> Message {
    let summary = session.messages()[0].clone();
    assert!(summary.text().contains("have been read") && summary.user_blocks().is_empty());
    summary
}

#[tokio::test(start_paused = true)]
async fn prompts_documents_and_skills_outlive_summary_after_summary() {
    let session = reader(3_000);
    let rules = Media::from_bytes("text/plain", "Rule 4: the deposit is 900 euros.");
    session.send("Rename the heron module.").document(rules.clone()).await.unwrap();
    for prompt in ["Spare the tests.", "continue", "continue", "continue"] {
        session.send(prompt).await.unwrap();
        let is_rules = |it: &Block| matches!(it, Block::Document(it) if it.source == rules.source);
        assert_eq!(summary(&session).blocks().iter().filter(|it| is_rules(it)).count(), 1);
        for words in ["heron", "Spare the tests.", "Dust the piano."] {
            assert_eq!(times_heard(&session.messages(), words), 1, "{words} after {prompt}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_does_not_fit_is_cut_or_named() {
    let session = reader(20_000);
    let manual = Media::from_bytes("text/plain", "x".repeat(20_000));
    session.send("Rename the heron module.").document(manual).await.unwrap();
    for number in 0..6 {
        session.send(format!("Step {number}. {}", "Be careful. ".repeat(300))).await.unwrap();
    }
    let summary = summary(&session).text();
    assert!(summary.len() < 15_000, "{} bytes", summary.len());
    for words in ["heron", "Step 4.", r#"skill {"name":"tidy"}. Call it"#, "a file (text/plain)"] {
        assert!(summary.contains(words), "{words} is missing");
    }
    assert!(!summary.contains("Step 0."));
}

#[tokio::test(start_paused = true)]
async fn a_transcript_that_gets_only_reasoning_is_summarised_in_smaller_parts() {
    let model = Sim::from_fn(|asked| match (asked.system(), asked.last_user_text().len()) {
        ("Chat.", _) if asked.messages().len() > 2 => Turn::too_long(),
        ("Chat.", _) => "Yes.".into(),
        (_, 10_000..) => Turn::new().thinking("There is a lot to cover.").fail(Fault::MaxTokens),
        _ => "The gist.".into(),
    });
    let agent = Agent::builder(model).system("Chat.").compaction(Compaction::new().keep_rounds(0));
    let session = agent.build().unwrap().session();
    session.send("word ".repeat(6_000)).await.unwrap();
    assert!(session.send("And?").await.unwrap().messages[0].text().contains("The gist."));
}
