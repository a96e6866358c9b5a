//! A reply as it streams, in a form that belongs to no wire.

use crate::message::{Block, Tokens, Vendor};

/// One step of a streamed reply.
///
/// The `usize` in a variant is a block's position in the reply. Positions rise in the order that
/// blocks open, may skip numbers and are never reused. Events of different blocks may interleave.
///
/// A model passes a call's input on as text, in whatever pieces it has. The runtime decides when
/// the call is complete, so no model parses or repairs input.
///
/// Models build these events, so a variant's fields never change. What is new comes as a new
/// variant, or inside [`CallStart`], [`Block`] or [`Tokens`]. A model that wraps another should pass
/// on the events that it does not know.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ModelEvent {
    /// More text. Unless a [`Block`](Self::Block) replaces them, the pieces are the block.
    Text(usize, String),
    /// More reasoning, to show. Only a [`Block`](Self::Block) puts reasoning in the history.
    Thinking(usize, String),
    /// A whole block that is not a call.
    Block(usize, Block),
    /// A call opens.
    CallStart(usize, CallStart),
    /// More of a call's input.
    CallInput(usize, String),
    /// The wire closed the call. That proves nothing about its input, but it lets a call with no
    /// input start as soon as the next block opens, and not only at a clean end.
    CallEnd(usize),
    /// The wire says that the call is incomplete. If it has not started, it never does. If its
    /// input was whole, no other call starts either, until a [`Fallback`](Self::Fallback).
    CallCut(usize),
    /// Another model takes over, and the calls and reasoning so far are withdrawn. The block marks
    /// the spot in the history.
    Fallback(usize, Block),
    /// The tokens that the named model has used in this reply so far. It replaces the previous
    /// counts for that model.
    Usage(String, Tokens),
    /// The tokens that the named model used for a request whose reply was dropped, such as a hedge's
    /// loser. They are charged, but are no part of this reply. Any [`Usage`](Self::Usage) so far is
    /// withdrawn, since it may have been that request's.
    Discarded(String, Tokens),
    /// The named model writes this reply, in place of the one that was asked. It precedes the content.
    AnsweredBy(String),
    /// The model has written something that is held back or left out, such as the input of a server
    /// tool. Unlike [`Alive`](Self::Alive), it counts as progress.
    Working,
    /// The server is there, but has nothing new.
    Alive,
    /// The request is waiting on this side, as for a rate limit, a credential or room on a
    /// connection. The time until the next event is not the model's silence. If the request is sent
    /// and the server has said nothing yet, that event is [`Alive`](Self::Alive).
    Queued,
    /// The wire's terminator. A stream that ends without it is broken.
    End(StopReason),
}

impl ModelEvent {
    /// Whether the event shows that the server has accepted the request. A failure before the first
    /// such event is a refusal, and asking again repeats nothing.
    #[doc(hidden)]
    pub fn begins_reply(&self) -> bool {
        !matches!(self, Self::Alive | Self::Queued)
    }
}

/// What is known of a call when it opens.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CallStart {
    /// The wire's id. The runtime replaces one that is empty, illegal or already in use.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// Provider data to send back with the call.
    pub vendor: Option<Vendor>,
}

impl CallStart {
    /// A call with no provider data.
    pub fn new(id: impl Into<String>, name: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), vendor: None }
    }

    /// Attaches what a wire needs to send this back as it came.
    #[must_use]
    pub fn with_vendor(self, vendor: impl Into<Option<Vendor>>) -> Self {
        Self { vendor: vendor.into(), ..self }
    }
}

/// Why a reply ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// The model finished, with or without calls. This is the only clean ending.
    Done,
    /// The provider paused the turn, and wants the history back with this reply at its end.
    Paused,
    /// The reply reached its token limit.
    MaxTokens,
    /// The reply reached the end of the context window.
    ContextFull,
    /// The model or a filter refused.
    Refusal,
    /// The provider withdrew the reply, and asking again may help.
    Withdrawn,
    /// A reason that the runtime does not know. It ends the run.
    Other(String),
}
