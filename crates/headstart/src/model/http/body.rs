//! A request's body, which shares the history's large messages and does not copy them.

use std::convert::Infallible;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::stream;

/// A shorter message is cheaper to copy than to write as a buffer of its own.
const MIN_SHARED_BYTES: usize = 2048;

/// JSON in pieces.
#[derive(Debug, Default)]
pub(crate) struct Body(Vec<Bytes>);

impl Body {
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
        let ((head, tail), mut pieces) = (envelope.split_at(at), Vec::new());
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
        pieces.push(copied.freeze());
        Self(pieces)
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn to_vec(&self) -> Vec<u8> {
        self.0.concat()
    }
}

impl From<Body> for reqwest::Body {
    fn from(Body(mut pieces): Body) -> Self {
        if pieces.len() <= 1 {
            return pieces.pop().unwrap_or_default().into();
        }
        Self::wrap_stream(stream::iter(pieces.into_iter().map(Ok::<_, Infallible>)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_items_are_shared_and_the_text_is_the_same() {
        let large = "7".repeat(MIN_SHARED_BYTES);
        let items = ["", &large, "1,2", "", &large].map(|item| Bytes::from(item.to_owned()));
        let body = Body::splice(br#"{"a":,"b":0}"#, 5, items.iter());
        assert_eq!(body.to_vec(), format!(r#"{{"a":[{large},1,2,{large}],"b":0}}"#).as_bytes());
        assert!(body.0.iter().any(|piece| piece.as_ptr() == items[1].as_ptr()));
    }
}
