//! A cache that lives inside the value it is derived from.

use std::{any::Any, fmt, sync::OnceLock};

/// Values derived from an immutable owner, one for each type. A wire keeps its encoding of a
/// message here, so that the message is encoded once however many requests carry it.
///
/// A clone starts empty, because its owner is about to differ.
#[derive(Default)]
pub struct Memo(OnceLock<Box<Link<dyn Any + Send + Sync>>>);

/// A value and the rest of the chain, in one allocation.
struct Link<T: ?Sized> {
    next: Memo,
    value: T,
}

impl Memo {
    /// Takes no lock, since each request reads the memo of every message.
    #[inline]
    pub fn get_or_try<T: Any + Send + Sync, E>(
        &self,
        derive: impl FnOnce() -> Result<T, E>,
    ) -> Result<&T, E> {
        let mut chain = std::iter::successors(self.0.get(), |link| link.next.0.get());
        match chain.find_map(|link| link.value.downcast_ref()) {
            Some(value) => Ok(value),
            None => derive().map(|value| self.add(value)),
        }
    }

    fn add<T: Any + Send + Sync>(&self, value: T) -> &T {
        let (mut memo, mut fresh) =
            (self, Some(Box::new(Link { next: Self::default(), value }) as _));
        loop {
            if let Some(link) = fresh.take() {
                fresh = memo.0.set(link).err();
            }
            let link = memo.0.wait();
            match link.value.downcast_ref() {
                Some(value) => return value,
                None => memo = &link.next,
            }
        }
    }
}

impl Clone for Memo {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Memo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
