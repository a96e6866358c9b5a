//! A script that answers by the history, however often and in whichever order it is asked.

use std::collections::HashMap;

use headstart::message::{Block, Message, Role};
use serde_json::Value;

use crate::{
    Conversation, Sim, Turn,
    turn::{Kind, Step},
};

impl Sim {
    /// A model that gives each prompt's replies in order, for as long as the history holds the
    /// calls of the replies before. It answers any other history with "This history is not in the
    /// script."
    ///
    /// It keeps no place in its script. So it suits an agent that sends
    /// [guessed requests](headstart::read_ahead), which would use up the turns of [`Sim::new`].
    ///
    /// ```
    /// use headstart_sim::{Sim, Turn};
    /// use serde_json::json;
    ///
    /// let sim = Sim::by_history([
    ///     ("Hello.", vec!["How can I help?".into()]),
    ///     ("Where is order 7?", vec![Turn::new().call("order", json!({"id": 7})), "Shipped.".into()]),
    /// ]);
    /// ```
    pub fn by_history(script: impl IntoIterator<Item = (impl Into<String>, Vec<Turn>)>) -> Self {
        let script: HashMap<String, Vec<Turn>> =
            script.into_iter().map(|(prompt, turns)| (prompt.into(), turns)).collect();
        Self::from_fn(move |asked| match next_turn(&script, asked) {
            Some(turn) => turn.clone(),
            None => "This history is not in the script.".into(),
        })
    }
}

fn next_turn<'a>(script: &'a HashMap<String, Vec<Turn>>, asked: &Conversation) -> Option<&'a Turn> {
    let messages = asked.messages();
    let (at, prompt) = messages.iter().enumerate().rev().find_map(|(at, message)| {
        let mut texts = message.blocks().iter().filter_map(Block::as_text);
        Some((at, texts.rfind(|_| message.role() == Role::User)?))
    })?;
    let mut turns = script.get(prompt)?.iter();
    for reply in messages[at..].iter().filter(|message| message.role() == Role::Assistant) {
        if !has_calls_of(reply, turns.next()?) {
            return None;
        }
    }
    turns.next()
}

fn has_calls_of(reply: &Message, turn: &Turn) -> bool {
    let scripted = turn.steps.iter().filter_map(|step| {
        let Step::Part(part) = step else { return None };
        let Kind::Call { name, .. } = &part.kind else { return None };
        Some((name, serde_json::from_str::<Value>(&part.body).ok()))
    });
    reply.calls().map(|call| (&call.name, call.input.decode().ok())).eq(scripted)
}
