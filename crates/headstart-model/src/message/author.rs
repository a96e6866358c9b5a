//! Who wrote each block on the user's side of a conversation.

use serde::{Deserialize, Serialize};

use super::{Block, Message, Role};

/// Who added a block to a message, if not the user or the model. The model reads every block alike.
/// Of the user's side, a screen shows only [the user's own](Message::user_blocks).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Author {
    /// The runtime, with a note to the model.
    Runtime,
    /// The sender of a [`Notice`](super::Notice).
    Notice,
    /// One of the application's hooks.
    Hook,
    /// A prompt hook that changed the user's text. This holds the user's words that it left, with `…`
    /// where it took some out.
    Rewritten(Box<str>),
    /// The runtime, with a note in place of words that the provider refused: the user's, or those of a
    /// reply that was being spoken. This holds those words. A reply's stay in the text too, until
    /// something new is asked.
    Refused(Box<str>),
    /// The application, with words that it [said](Message::is_said) in the assistant's voice.
    Application,
}

impl Block {
    /// Who added this text, image or document. `None` if it is the user's or the model's own.
    pub fn added_by(&self) -> Option<&Author> {
        match self {
            Self::Text(text) => text.added_by.as_ref(),
            Self::Image(media) | Self::Document(media) => media.added_by.as_ref(),
            _ => None,
        }
    }

    /// Says who added this text, image or document. Any other block stays as it is.
    #[must_use]
    pub fn with_author(mut self, author: Author) -> Self {
        match &mut self {
            Self::Text(text) => text.added_by = Some(author),
            Self::Image(media) | Self::Document(media) => media.added_by = Some(author),
            _ => {}
        }
        self
    }
}

impl Message {
    /// Whether these are words in the assistant's voice that are no reply of the model's: what the
    /// application said, such as a greeting, or what was spoken of a [refused](Author::Refused) reply.
    pub fn is_said(&self) -> bool {
        let author = self.blocks().first().and_then(Block::added_by);
        self.role() == Role::Assistant
            && matches!(author, Some(Author::Application | Author::Refused(_)))
    }

    /// The user's own words and attachments, for a screen to show. Results are left out, and so is
    /// all that the runtime, a hook or a notice [added](Block::added_by).
    /// Of a text that a prompt hook has changed, it gives the user's words that the hook left, with
    /// `…` for the others.
    pub fn user_blocks(&self) -> Vec<Block> {
        if self.role() != Role::User {
            return Vec::new();
        }
        let own = |block: &Block| match (block, block.added_by()) {
            (Block::Text(_) | Block::Image(_) | Block::Document(_), None) => Some(block.clone()),
            (_, Some(Author::Rewritten(words) | Author::Refused(words))) => {
                Some(Block::text(&**words))
            }
            _ => None,
        };
        self.blocks().iter().filter_map(own).collect()
    }
}
