//! Where in a reply the parser is.

use super::call::Object;
use crate::StopReason;

#[derive(Debug, Default)]
pub(super) enum State {
    #[default]
    Text,
    Think,
    /// In a call tag, outside any object.
    Tag(Expect),
    /// In a call's object, which has been announced once it has a [`Slot`].
    Object(Object, Option<Slot>),
    /// In a call tag, in something that is no object. It is a malformed call if the tag closes, and
    /// otherwise prose that mentioned the tag.
    Unsure(String),
    /// In the rest of a malformed call, or in a made-up result that cannot end the reply.
    Skip,
    /// The reply ends here. It is done if the model has begun to make up a result, since whatever
    /// follows would rest on that.
    Over(StopReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Expect {
    /// Nothing has come yet.
    Call,
    /// A call has closed; anything but another means that the closing tag was left out.
    End,
    /// A malformed call has closed, perhaps too soon.
    Debris,
}

/// The position of a call, or `None` for one that the request does not allow.
pub(super) type Slot = Option<usize>;
