//! Replays a `withheld` entry, with which earlier releases took rejected media out of the history.

use crate::message::{Block, Message};

pub(super) fn withhold(messages: &mut [Message], note: &str) {
    for message in messages {
        *message = Message::new(message.role(), without_media(message.blocks(), note));
    }
}

fn without_media(blocks: &[Block], note: &str) -> Vec<Block> {
    let replace = |block: &Block| match block {
        Block::Image(_) | Block::Document(_) => Block::text(note),
        Block::Result(result) => {
            let content = without_media(&result.content, note);
            Block::Result(result.clone().with_content(content))
        }
        block => block.clone(),
    };
    blocks.iter().map(replace).collect()
}
