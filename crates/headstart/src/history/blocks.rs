//! The size of blocks, and which of a reply's a provider takes back.

use std::collections::HashSet;

use super::thinking::is_thinking;
use crate::message::{Block, VendorRole};

/// A block's size in tokens, erring on the large side.
pub(crate) fn estimate(block: &Block) -> u64 {
    match block {
        Block::Result(result) => result.content.iter().map(estimate).sum(),
        Block::Image(_) | Block::Document(_) => 2000,
        block => size(block) as u64 / 3,
    }
}

/// The bytes of a block's text. Media have none.
pub(super) fn size(block: &Block) -> usize {
    match block {
        Block::Text(text) => text.text.len(),
        Block::Thinking(thinking) => thinking.text.len(),
        Block::Call(call) => call.input.as_str().len(),
        Block::Vendor(vendor) => vendor.json.as_str().len(),
        Block::Result(result) => result.content.iter().map(size).sum(),
        _ => 0,
    }
}

/// Removes what a provider rejects in an assistant's message: blank text, trailing reasoning and,
/// unless the turn `goes_on`, server calls with no result.
pub(crate) fn drop_rejected_blocks(mut blocks: Vec<Block>, goes_on: bool) -> Vec<Block> {
    let unanswered = if goes_on { HashSet::new() } else { Block::unanswered(&blocks) };
    blocks.retain(|block| !block.is_blank() && !block.is_among(&unanswered));
    let is_metadata = |block: &Block| block.vendor_role() == Some(&VendorRole::Metadata);
    let last = blocks.iter().rposition(|block| !is_thinking(block) && !is_metadata(block));
    match last {
        Some(last) => blocks.extract_if(last.., |block| is_thinking(block)).for_each(drop),
        None => blocks.clear(),
    }
    blocks
}
