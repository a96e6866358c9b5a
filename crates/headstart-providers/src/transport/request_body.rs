//! A request's body, which shares the history's large messages and does not copy them.

use std::{
    collections::VecDeque,
    convert::Infallible,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::{BufMut, Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};

/// A shorter message is cheaper to copy than to write as a buffer of its own.
const MIN_SHARED_BYTES: usize = 2048;

/// The body of a request: JSON that is already in memory, in pieces. Cheap to clone.
///
/// A layer that replaces a request's body must also replace its `Content-Length` header.
#[derive(Clone, Default)]
pub struct RequestBody {
    /// None of them is empty.
    pieces: VecDeque<Bytes>,
}

impl RequestBody {
    /// The body in one piece, as a layer needs it to sign or rewrite a request.
    pub fn to_bytes(&self) -> Bytes {
        if self.pieces.len() == 1 { self.pieces[0].clone() } else { self.to_vec().into() }
    }

    /// `envelope`, with an array of `items` put in at the offset `at`. Empty items are left out, and
    /// an item may be several values with commas between them.
    pub(crate) fn splice<'a>(
        envelope: &[u8],
        at: usize,
        items: impl Iterator<Item = &'a Bytes> + Clone,
    ) -> Self {
        let is_shared = |item: &Bytes| item.len() >= MIN_SHARED_BYTES;
        let sizes = items.clone().map(|item| if is_shared(item) { 1 } else { item.len() + 1 });
        let mut copied = BytesMut::with_capacity(envelope.len() + sizes.sum::<usize>() + 2);
        let mut pieces = VecDeque::new();
        let (head, tail) = envelope.split_at(at);
        copied.put_slice(head);
        copied.put_u8(b'[');
        for (number, item) in items.filter(|item| !item.is_empty()).enumerate() {
            if number > 0 {
                copied.put_u8(b',');
            }
            if is_shared(item) {
                pieces.extend([copied.split().freeze(), item.clone()]);
            } else {
                copied.put_slice(item);
            }
        }
        copied.put_u8(b']');
        copied.put_slice(tail);
        pieces.push_back(copied.freeze());
        Self { pieces }
    }

    pub(crate) fn len(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let mut whole = Vec::with_capacity(self.len());
        for piece in &self.pieces {
            whole.extend_from_slice(piece);
        }
        whole
    }
}

impl From<Bytes> for RequestBody {
    fn from(bytes: Bytes) -> Self {
        if bytes.is_empty() { Self::default() } else { Self { pieces: [bytes].into() } }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.pieces.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.len() as u64)
    }
}

/// Shows the size, and none of the conversation.
impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").field("bytes", &self.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_items_are_shared_and_the_text_is_the_same() {
        let large = "7".repeat(MIN_SHARED_BYTES);
        let items = ["", &large, "1,2", "", &large].map(|item| Bytes::from(item.to_owned()));
        let body = RequestBody::splice(br#"{"a":,"b":0}"#, 5, items.iter());
        assert_eq!(body.to_vec(), format!(r#"{{"a":[{large},1,2,{large}],"b":0}}"#).as_bytes());
        assert!(body.pieces.iter().any(|piece| piece.as_ptr() == items[1].as_ptr()));
    }
}
