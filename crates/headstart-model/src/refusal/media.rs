//! Leaves images and documents out of a request's messages.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::message::{Block, Media, MediaSource, Message, Role, ToolResult};

const NOTE: &str = "[An image or a document was left out here: the provider rejected it.]";

/// How much base64 is decoded to find an image's size. A JPEG can have much metadata before that.
const MAX_HEADER_CHARS: usize = 256 << 10;

/// The images and documents of these messages, oldest first.
pub(super) fn all(messages: &[Message]) -> Vec<&Media> {
    messages.iter().flat_map(|message| in_blocks(message.blocks())).collect()
}

pub(super) fn in_blocks(blocks: &[Block]) -> Vec<&Media> {
    let mut found = Vec::new();
    for block in blocks {
        match block {
            Block::Image(media) | Block::Document(media) => found.push(media),
            Block::Result(result) => found.extend(in_blocks(&result.content)),
            _ => {}
        }
    }
    found
}

/// The media that no reply has followed.
pub(super) fn unanswered(messages: &[Message]) -> Vec<&Media> {
    let last_reply = messages.iter().rposition(|it| it.role() == Role::Assistant && !it.is_said());
    all(&messages[last_reply.map_or(0, |at| at + 1)..])
}

pub(super) fn is_image(media: &Media) -> bool {
    media.essence().starts_with("image/")
}

/// The longer side of an image in pixels, if its bytes are at hand and say so.
pub(super) fn longest_side(media: &Media) -> Option<usize> {
    let MediaSource::Base64(data) = &media.source else { return None };
    let header = BASE64_STANDARD.decode(data.get(..MAX_HEADER_CHARS).unwrap_or(data)).ok()?;
    let size = imagesize::blob_size(&header).ok()?;
    Some(size.width.max(size.height))
}

pub(super) fn keep_newest(messages: &[Message], prompt: &[Block], count: usize) -> Vec<Message> {
    let excess = all(messages).len().saturating_sub(count);
    let mut seen = 0;
    omit(messages, prompt, |_| {
        seen += 1;
        seen <= excess
    })
}

/// Puts a note in place of the media that `is_omitted` picks, unless they are in `prompt`.
pub(super) fn omit(
    messages: &[Message],
    prompt: &[Block],
    mut is_omitted: impl FnMut(&Media) -> bool,
) -> Vec<Message> {
    let spared = in_blocks(prompt);
    let mut is_omitted = |media: &Media| is_omitted(media) && !spared.contains(&media);
    let change = |message: &Message| match replace(message.blocks(), &mut is_omitted) {
        Some(blocks) => Message::new(message.role(), blocks),
        None => message.clone(),
    };
    messages.iter().map(change).collect()
}

/// The blocks with notes in them, or `None` if nothing is left out.
fn replace(blocks: &[Block], is_omitted: &mut dyn FnMut(&Media) -> bool) -> Option<Vec<Block>> {
    let mut changed: Option<Vec<Block>> = None;
    for (at, block) in blocks.iter().enumerate() {
        let replacement = match block {
            Block::Image(media) | Block::Document(media) => {
                is_omitted(media).then(|| Block::text(NOTE))
            }
            Block::Result(result) => replace(&result.content, is_omitted).map(|content| {
                Block::Result(ToolResult { content: content.into(), ..result.clone() })
            }),
            _ => None,
        };
        if let Some(replacement) = replacement {
            changed.get_or_insert_with(|| blocks.to_vec())[at] = replacement;
        }
    }
    changed
}
