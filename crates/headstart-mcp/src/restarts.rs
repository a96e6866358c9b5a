//! Keeps a call from reaching a server that has forgotten the calls before it.
//!
//! A call may rely on what earlier ones set up: a chosen database, an open page, a transaction. So
//! after a restart, a conversation that used the old server sends nothing until its model has read
//! that. Other conversations lose nothing, and are told nothing.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use headstart::{message::Message, session::Session as Conversation, tool::ToolContext};

use crate::{client::Session, util::lock};

/// What a conversation knows of each server, by the server's name.
#[derive(Default)]
struct Known(Mutex<HashMap<String, Knowledge>>);

#[derive(Clone)]
enum Knowledge {
    /// The conversation's calls went to this session.
    Used(Weak<Session>),
    /// The result of the call with this id tells of a restart.
    Told(String),
}

/// Whether the call was written for an earlier session of the server than `session`.
pub(crate) fn is_outdated(cx: &ToolContext, server: &str, session: &Arc<Session>) -> bool {
    let conversation = Conversation::of(cx);
    let knowledge = lock(&conversation.state::<Known>().0).get(server).cloned();
    match knowledge {
        None => false,
        Some(Knowledge::Used(used)) => used.as_ptr() != Arc::as_ptr(session),
        // A result joins the history when its round is over, and not at all if its reply is void.
        Some(Knowledge::Told(call)) => {
            let messages = conversation.messages();
            !messages.iter().rev().flat_map(Message::results).any(|result| result.id == call)
        }
    }
}

/// Notes that `session` has got the call, or may have.
pub(crate) fn note_used(cx: &ToolContext, server: &str, session: &Arc<Session>) {
    if session.keeps_state() {
        note(cx, server, Knowledge::Used(Arc::downgrade(session)));
    }
}

/// Notes that the call's result tells of a restart.
pub(crate) fn note_told(cx: &ToolContext, server: &str) {
    note(cx, server, Knowledge::Told(cx.call_id().to_owned()));
}

fn note(cx: &ToolContext, server: &str, knowledge: Knowledge) {
    // The model may never read a guess's result.
    if !cx.is_guess() {
        lock(&Conversation::of(cx).state::<Known>().0).insert(server.to_owned(), knowledge);
    }
}
