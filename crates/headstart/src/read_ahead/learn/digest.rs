//! Names for what the learner counts, which hold none of the text that they stand for.

use serde::{Deserialize, Serialize};

/// A digest of a sequence of steps, such as the path to a field or the parts of a feature.
///
/// A map's key, such as an e-mail address, cannot always be told from a field's name, so the steps
/// themselves are never kept. A digest is no secret: whoever guesses all the steps can confirm them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Digest(u64);

impl Digest {
    pub(super) const ROOT: Self = Self(0xcbf2_9ce4_8422_2325);

    pub(super) fn of(step: &str) -> Self {
        Self::ROOT.then(step)
    }

    /// FNV-1a, which is the same in every release. Saved learners depend on that, and on the names
    /// of the steps.
    pub(super) fn then(self, step: &str) -> Self {
        let bytes = step.bytes().chain([0xff]);
        Self(
            bytes.fold(self.0, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)),
        )
    }

    pub(super) fn and(self, other: impl Into<Self>) -> Self {
        let mixed = (self.0.rotate_left(23) ^ other.into().0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(mixed ^ (mixed >> 29))
    }

    /// One of 256 classes of words. So many words share each that a class names none of them.
    pub(super) fn class_of(word: &str) -> Self {
        Self(Self::of(&word.to_lowercase()).and(Self::ROOT).0 >> 56)
    }

    /// The place of a feature's weight.
    pub(super) fn slot(self) -> u16 {
        (self.and(Self::ROOT).0 >> 48) as u16
    }
}

impl From<usize> for Digest {
    fn from(number: usize) -> Self {
        Self(number as u64)
    }
}

impl From<bool> for Digest {
    fn from(flag: bool) -> Self {
        Self(flag.into())
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        format!("{:016x}", digest.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}
