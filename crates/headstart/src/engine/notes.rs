//! What the runtime tells the model about a reply that did not go as it wrote it.

use super::plan::Keep;
use crate::{
    context::RunState,
    history::{Entry, GO_ON, InboxItem, note},
    model::Assembler,
    refusal::NonAnswer,
};

/// Queues a message from the runtime to the model.
pub(super) async fn queue(run: &RunState, item: InboxItem) {
    run.session().journal.note(|_| vec![Entry::Queued(item)]).await;
}

/// A few names that the model wrote, made safe to quote in a system note.
fn tool_names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let legal = |c: &char| c.is_ascii_alphanumeric() || "_-".contains(*c);
    let quotable = |name: &str| name.chars().filter(legal).take(64).collect::<String>();
    names.into_iter().take(8).map(quotable).collect::<Vec<_>>().join(", ")
}

/// Says that the reply was cut, and what became of it.
pub(super) fn cut_note(reply: &Assembler, keep: &Keep) -> InboxItem {
    let mut text = "Your last reply was cut off.".to_owned();
    if let Some(tool) = reply.overrun() {
        let tool = tool_names([tool]);
        text += &format!(" The input for {tool} went on after its JSON object had closed.");
    }
    if reply.cut_calls().next().is_some() {
        let tools = tool_names(reply.cut_calls());
        text +=
            &format!(" The call to {tools} was cut before its input was whole, and was not run.");
    }
    if matches!(keep, Keep::Nothing(_)) {
        text += " The reply was dropped, and changed nothing. ";
        text += match reply.overrun() {
            Some(_) => "Try again with one object for each call.",
            None => "Try again with less in one reply.",
        };
    }
    InboxItem::system_note(&text)
}

/// Tells the model to go on from the spoken words of a broken reply, after any note of the `cause`.
pub(super) fn go_on_note(cause: Option<InboxItem>) -> InboxItem {
    let mut item = cause.unwrap_or_else(|| InboxItem::system_note("Your last reply broke off."));
    item.blocks.push(note(GO_ON));
    item
}

/// Says that reads of these tools had started before their calls were withdrawn.
pub(super) fn withdrawn_note(tools: &[String]) -> InboxItem {
    InboxItem::system_note(&format!(
        "Calls that were withdrawn from your reply had already started, and changed nothing: {}.",
        tool_names(tools.iter().map(String::as_str))
    ))
}

/// Says why the reply was not taken for an answer.
pub(super) fn non_answer_note(why: NonAnswer) -> InboxItem {
    let advice = match why {
        NonAnswer::Empty | NonAnswer::OnlyReasoning => {
            "Go on with the task: make a tool call, or write your answer."
        }
        NonAnswer::Silent => {
            "If the task is not done, go on with it. If nothing is left to do or to say, reply with \
             nothing again."
        }
        NonAnswer::CallInText | NonAnswer::UnparsedCall => {
            "That call was not run. Make it again, in exactly the form that was given for tool \
             calls. If you meant only to show it, put it in a code block."
        }
    };
    InboxItem::system_note(&format!("Your last reply {}. {advice}", why.fault()))
}

/// Says that the model is in a loop.
pub(super) fn loop_note(times: usize) -> InboxItem {
    InboxItem::system_note(&format!(
        "You have made the same calls and got the same results {times} times. Doing so again will \
         not help, and will end the run. Try another way, or say what is in your way."
    ))
}
