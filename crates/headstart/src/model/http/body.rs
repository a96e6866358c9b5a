//! A request's body, which shares the history's large messages and does not copy them.

use std::convert::Infallible;

use bytes::Bytes;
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
        mut envelope: Vec<u8>,
        at: usize,
        items: impl IntoIterator<Item = &'a Bytes>,
    ) -> Self {
        let (tail, mut pieces) = (envelope.split_off(at), Vec::new());
        let mut copied = envelope;
        copied.push(b'[');
        for (number, item) in items.into_iter().filter(|item| !item.is_empty()).enumerate() {
            copied.extend((number > 0).then_some(b','));
            if item.len() < MIN_SHARED_BYTES {
                copied.extend_from_slice(item);
            } else {
                pieces.extend([std::mem::take(&mut copied).into(), item.clone()]);
            }
        }
        copied.push(b']');
        copied.extend(tail);
        pieces.push(copied.into());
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
        let body = Body::splice(br#"{"a":,"b":0}"#.to_vec(), 5, &items);
        assert_eq!(body.to_vec(), format!(r#"{{"a":[{large},1,2,{large}],"b":0}}"#).as_bytes());
        assert!(body.0.iter().any(|piece| piece.as_ptr() == items[1].as_ptr()));
    }
}
