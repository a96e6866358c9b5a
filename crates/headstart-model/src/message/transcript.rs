//! Messages as plain text, for a person or another model to read.

use std::fmt;

use super::{Block, Message, Role};

/// One line or more for each block, labelled with who it is from. Reasoning is left out, and media
/// and provider data are only named.
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = match self.role() {
            Role::User => "user",
            Role::Assistant => "assistant",
        };
        self.blocks().iter().try_for_each(|block| match block {
            Block::Text(text) => writeln!(f, "{who}: {}", text.text),
            Block::Image(media) | Block::Document(media) => {
                writeln!(f, "{who}: [{}]", media.media_type)
            }
            Block::Call(call) => writeln!(f, "call {}: {} {}", call.id, call.name, call.input),
            Block::Result(result) => {
                writeln!(f, "result of {} ({:?}): {}", result.id, result.status, result.text())
            }
            Block::Vendor(vendor) if vendor.role == Some(super::VendorRole::Metadata) => Ok(()),
            Block::Vendor(vendor) if vendor.role.is_some() => writeln!(f, "{who}: [server tool]"),
            Block::Thinking(_) | Block::Vendor(_) => Ok(()),
        })
    }
}
