//! The dispatch modes.

use std::{fmt, str::FromStr};

use crate::effects::Effects;

/// When calls may start. Whichever it is, conflicting calls keep their order, and results go back in
/// call order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dispatch {
    /// Reads start as soon as they are complete, and writes once the message has ended cleanly.
    #[default]
    EagerReads,
    /// Writes start as soon as they are complete too, so one may run for a message that is then cut
    /// or refused. Those that are irreversible or may write [everything](Effects::everything) still
    /// wait.
    Eager,
    /// Calls start once the message has ended, in parallel.
    AfterMessage,
    /// Calls start once the message has ended, one at a time.
    Sequential,
}

impl Dispatch {
    const ALL: [Self; 4] = [Self::EagerReads, Self::Eager, Self::AfterMessage, Self::Sequential];

    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::EagerReads => "eager-reads",
            Self::AfterMessage => "after-message",
            Self::Sequential => "sequential",
        }
    }

    /// Whether a call with these effects waits until its batch is [committed](crate::Batch::commit).
    #[doc(hidden)]
    pub fn waits_for_commit(self, effects: &Effects) -> bool {
        match self {
            Self::Eager => effects.is_irreversible() || effects.writes_everything(),
            Self::EagerReads => effects.is_write(),
            Self::AfterMessage | Self::Sequential => true,
        }
    }
}

impl fmt::Display for Dispatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Dispatch {
    type Err = ParseDispatchError;

    fn from_str(text: &str) -> Result<Self, ParseDispatchError> {
        let mode = Self::ALL.into_iter().find(|mode| mode.name() == text);
        mode.ok_or_else(|| ParseDispatchError(text.to_owned()))
    }
}

/// A text is not the name of a [`Dispatch`] mode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseDispatchError(String);

impl fmt::Display for ParseDispatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Dispatch::ALL.map(Dispatch::name).join(", ");
        write!(f, "{:?} is no dispatch mode: use one of {names}", self.0)
    }
}

impl std::error::Error for ParseDispatchError {}
