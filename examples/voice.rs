//! A telephone assistant: `cargo run --example voice`.
//!
//! The caller talks over an answer, the main model fails, the call is handed to billing, and a tool
//! hangs up. The models are scripted and printing stands in for speech, so no key is needed.

use std::{future::pending, pin::pin, time::Duration};

use headstart::{
    Agent, BoxError,
    event::EventKind,
    message::Role,
    model::Fallback,
    session::Session,
    tool,
    tool::{ToolContext, ToolError, ToolOutput},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;
use tokio::time::{interval, sleep};

const TIME_PER_WORD: Duration = Duration::from_millis(40);

/// Books a visit by an engineer.
#[tool]
async fn book_visit(day: String) -> String {
    sleep(Duration::from_millis(600)).await;
    format!("Booked for {day}.")
}

/// Puts the caller through to another department.
#[tool(pure)]
async fn transfer(department: String, cx: ToolContext) -> Result<ToolOutput, ToolError> {
    cx.hand_off(&department)
}

/// Says goodbye and ends the call.
#[tool(pure, ends_run)]
async fn hang_up(farewell: String) -> String {
    farewell
}

fn assistant() -> Result<Agent, BoxError> {
    let booking = Turn::new()
        .text("I am booking Tuesday for you now. Please note that each visit costs forty euros.")
        .call("book_visit", json!({"day": "Tuesday"}));
    let main = Sim::new([booking, Turn::status(529)]).with_name("main");
    let to_billing =
        Turn::new().text("One moment.").call("transfer", json!({"department": "billing"}));
    let spare = Sim::new([to_billing]).with_name("spare");
    let goodbye = Turn::new().call("hang_up", json!({"farewell": "Goodbye!"}));
    let accounts =
        Sim::new(["Billing here. You owe nothing.".into(), goodbye]).with_name("accounts");

    let billing = Agent::builder(accounts)
        .name("billing")
        .system("You answer questions about bills.")
        .tool(hang_up())
        .build()?;
    Ok(Agent::builder(Fallback::new(main, spare))
        .name("reception")
        .system("You answer the telephone. Speak in short sentences.")
        .tool(book_visit())
        .tool(transfer())
        .hand_off_to(&billing)
        .build()?)
}

/// Stands in for text-to-speech, which is slower than the model and knows how far it has got.
#[derive(Default)]
struct Speaker {
    text: String,
    spoken: usize,
}

impl Speaker {
    fn has_more(&self) -> bool {
        self.spoken < self.text.len()
    }

    fn say_a_word(&mut self) {
        let word = self.text[self.spoken..].split_inclusive(' ').next().unwrap_or_default();
        self.spoken += word.len();
    }

    fn heard(&self) -> &str {
        &self.text[..self.spoken]
    }
}

/// Speaks the answer to `words`, until it is over or the caller `talks_over` it.
async fn answer(
    session: &Session,
    words: &str,
    talks_over: impl Future<Output = ()>,
) -> Result<(), BoxError> {
    println!("caller     {words}");
    let mut run = session.send(words).live();
    let mut talks_over = pin!(talks_over);
    let (mut speaker, mut clock) = (Speaker::default(), interval(TIME_PER_WORD));
    let mut is_running = true;
    while is_running || speaker.has_more() {
        tokio::select! {
            event = run.next(), if is_running => match event.map(|event| event.kind) {
                Some(EventKind::ReplyKept { .. }) => speaker.text.push(' '),
                Some(EventKind::TextDelta { text, .. } | EventKind::Said { text, .. }) => {
                    speaker.text += &text;
                }
                Some(EventKind::RequestCharged { usage, .. }) => {
                    usage.models().for_each(|(model, _)| println!("           ({model} answers)"));
                }
                Some(EventKind::HandedOff { agent, .. }) => println!("           (over to {agent})"),
                Some(_) => {}
                None => is_running = false,
            },
            _ = clock.tick() => speaker.say_a_word(),
            () = &mut talks_over => {
                // The model stops, the booking finishes, and the history keeps only what was heard.
                session.barge_in(run.id(), speaker.heard()).await?;
                break;
            }
        }
    }
    println!("assistant  {}{}", speaker.heard(), if speaker.has_more() { "…" } else { "" });
    run.await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let session = assistant()?.session();
    session.set_spoken(true);
    answer(&session, "Send an engineer on Tuesday.", sleep(6 * TIME_PER_WORD)).await?;
    answer(&session, "Wait, what about my last bill?", pending()).await?;
    answer(&session, "Thanks, that is all.", pending()).await?;

    println!("\nThe history:");
    for message in session.messages().iter() {
        let who = if message.role() == Role::User { "user" } else { "assistant" };
        let calls = message.calls().map(|call| format!("{}{}", call.name, call.input));
        let results = message.results().map(|it| format!("{:?}: {}", it.status, it.text()));
        let parts: Vec<String> = [message.text()].into_iter().chain(calls).chain(results).collect();
        println!("{who:<10} {}", parts.join(" ").trim());
    }
    Ok(())
}
