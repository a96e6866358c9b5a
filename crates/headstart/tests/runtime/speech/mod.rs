//! A conversation that is spoken: the history is what the user heard.

mod barge_in;
mod broken_replies;
mod guesses;
mod saying;

use headstart::{
    AgentBuilder, Effects,
    event::{Event, EventKind},
    session::Session,
    tool::{DynTool, tool_fn},
};

use crate::support::Op;

fn spoken(agent: AgentBuilder) -> Session {
    let session = agent.build().unwrap().session();
    session.set_spoken(true);
    session
}

/// All that a voice would say for these events.
fn speech(events: &[Event]) -> String {
    let words = events.iter().filter_map(|event| match &event.kind {
        EventKind::TextDelta { text, .. } | EventKind::Said { text, .. } => Some(text.as_str()),
        _ => None,
    });
    words.collect()
}

/// A tool that ends the run, with its key as the answer.
fn hang_up() -> DynTool<Op> {
    let tool = tool_fn("hang_up", "Ends the call.", |op: Op, _| async move {
        tokio::time::sleep(crate::support::ms(op.ms)).await;
        Ok(op.key)
    });
    tool.effects(|_| Effects::pure()).ends_run()
}
