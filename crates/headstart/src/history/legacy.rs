//! Reads what only formats 1 and 2 hold: blocks that name no author, and `withheld` entries.

use super::{Entry, InboxItem, InboxKind};
use crate::message::{Author, Block, Message, Notice, Role};

/// How each note of the runtime began in those formats.
const NOTE_STARTS: [&str; 8] = [
    "[An image or a document was left out here",
    "[Calls that were withdrawn ",
    "[The message above was answered ",
    "[The work above was interrupted",
    "[You have made the same calls ",
    "[Your answer does not match ",
    "[Your last reply ",
    "The task, as first given:\n",
];

/// Works out who wrote the entry's blocks, from the kind of mail and the form of the text.
pub(super) fn infer_authors(entry: &mut Entry) {
    match entry {
        Entry::Queued(item)
        | Entry::Released { item, .. }
        | Entry::TaskEnded { item, .. }
        | Entry::Rewound { item: Some(item), .. } => infer_in_mail(item),
        Entry::Compacted { summary, .. } => credit(summary, Some(Author::Runtime)),
        Entry::Forked { messages, .. } => {
            for message in messages.iter_mut().filter(|message| message.role() == Role::User) {
                let mut blocks = message.blocks().to_vec();
                credit(&mut blocks, None);
                *message = Message::new(Role::User, blocks);
            }
        }
        _ => {}
    }
}

fn infer_in_mail(item: &mut InboxItem) {
    match item.source.as_deref() {
        _ if item.kind == InboxKind::Prompt => {}
        None | Some("user") => credit(&mut item.blocks, None),
        Some(_) => credit(&mut item.blocks, Some(Author::Notice)),
    }
}

/// Marks the notices and the runtime's notes, and gives the other blocks to `otherwise`.
fn credit(blocks: &mut [Block], otherwise: Option<Author>) {
    for block in blocks {
        let text = block.as_text().unwrap_or_default();
        let author = if Notice::parse(text).is_some() {
            Some(Author::Notice)
        } else if NOTE_STARTS.iter().any(|start| text.starts_with(start)) {
            Some(Author::Runtime)
        } else {
            otherwise.clone()
        };
        if let Some(author) = author {
            *block = block.clone().with_author(author);
        }
    }
}

/// Applies [`Entry::Withheld`].
pub(super) fn withhold(messages: &mut [Message], note: &str) {
    let in_result = |block: &Block| replace_media(block, Block::text(note));
    let in_message = |block: &Block| match block {
        Block::Result(result) => {
            let content: Vec<Block> = result.content.iter().map(in_result).collect();
            Block::Result(result.clone().with_content(content))
        }
        block => replace_media(block, Block::text(note).with_author(Author::Runtime)),
    };
    for message in messages {
        *message = Message::new(message.role(), message.blocks().iter().map(in_message));
    }
}

fn replace_media(block: &Block, note: Block) -> Block {
    if matches!(block, Block::Image(_) | Block::Document(_)) { note } else { block.clone() }
}
