//! Gives a server its own call ids back.
//!
//! A history's ids are legal on every wire. Some servers write ids that are not, and need them
//! unchanged: a chat template shows `functions.bash:0` to the model, and a gateway hides a signature
//! in an id. A decoder keeps such an id as the member `id` of the call's vendor data.

use std::{collections::HashMap, convert::Infallible};

use headstart_model::{
    internal::Members,
    message::{Block, Message, Role, ToolCall},
};

/// Whether the history will hold another id in place of this one, even if it is not in use.
pub(crate) fn needs_keeping(id: &str) -> bool {
    ToolCall::legal_id(id) != id
}

/// A reply with its server's ids.
struct Reply {
    wire: String,
    message: Message,
    /// The server's ids, by the history's.
    ids: HashMap<String, String>,
}

/// The results that answer a [`Reply`].
struct Results(Message);

/// The messages as `wire` sends them. Each copy is made once, and so is its encoding.
pub(crate) fn with_server_ids<'a>(
    messages: &'a [Message],
    wire: &'a str,
) -> impl Iterator<Item = &'a Message> {
    let mut latest: Option<&Reply> = None;
    messages.iter().map(move |message| {
        if message.role() == Role::Assistant {
            let Ok(reply) = message.memo().get_or_try(|| Ok::<_, Infallible>(restore(message)));
            latest = reply.as_deref().filter(|reply| reply.wire == wire);
            return latest.map_or(message, |reply| &reply.message);
        }
        let Some(reply) = latest.take() else { return message };
        let rename = || Ok::<_, Infallible>(Results(renamed(message, &reply.ids)));
        let Ok(Results(results)) = message.memo().get_or_try(rename);
        results
    })
}

fn restore(message: &Message) -> Option<Box<Reply>> {
    let mut wire = None;
    let mut ids = HashMap::new();
    for call in message.calls() {
        let Some(vendor) = &call.vendor else { continue };
        let kept = vendor.json.decode::<Members<'_>>().ok().and_then(|it| it.get::<String>("id"));
        // An id that was in use, or that the server has refused, has been replaced for good.
        if let Some(id) = kept.filter(|id| ToolCall::legal_id(id) == call.id) {
            ids.insert(call.id.clone(), id);
            wire = Some(&vendor.wire);
        }
    }
    Some(Box::new(Reply { wire: wire?.clone(), message: renamed(message, &ids), ids }))
}

fn renamed(message: &Message, ids: &HashMap<String, String>) -> Message {
    let mut blocks = message.blocks().to_vec();
    for block in &mut blocks {
        let id = match block {
            Block::Call(call) => &mut call.id,
            Block::Result(result) => &mut result.id,
            _ => continue,
        };
        if let Some(own) = ids.get(id) {
            id.clone_from(own);
        }
    }
    Message::new(message.role(), blocks)
}
