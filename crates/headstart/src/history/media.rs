//! Taking media out of messages that the provider has rejected. One bad image would otherwise fail
//! every request after it.

use super::{Entry, History};
use crate::message::{Block, Message, Role, ToolResult};

const NOTE: &str = "[An image or a document was left out here: the provider rejected it.]";

impl History {
    /// The entry that withholds the media that no reply has followed, if there are any. The last
    /// `spared` messages keep theirs.
    pub(crate) fn withholding(&self, spared: usize) -> Option<Entry> {
        let last_reply = self.messages.iter().rposition(|it| it.role() == Role::Assistant);
        let from = last_reply.map_or(0, |at| at + 1);
        let to = self.messages.len().checked_sub(spared)?;
        let mut blocks = self.messages.get(from..to)?.iter().flat_map(Message::blocks);
        blocks.any(has_media).then(|| Entry::Withheld { from, to, note: NOTE.to_owned() })
    }
}

pub(super) fn withhold(messages: &mut [Message], note: &str) {
    for message in messages {
        *message = Message::new(message.role(), without_media(message.blocks(), note));
    }
}

fn has_media(block: &Block) -> bool {
    match block {
        Block::Result(result) => result.content.iter().any(has_media),
        block => matches!(block, Block::Image(_) | Block::Document(_)),
    }
}

fn without_media(blocks: &[Block], note: &str) -> Vec<Block> {
    let replace = |block: &Block| match block {
        Block::Image(_) | Block::Document(_) => Block::text(note),
        Block::Result(result) => {
            let content = without_media(&result.content, note).into();
            Block::Result(ToolResult { content, ..result.clone() })
        }
        block => block.clone(),
    };
    blocks.iter().map(replace).collect()
}
