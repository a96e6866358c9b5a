//! Small helpers that know nothing of agents.

use std::{
    any::Any,
    borrow::Cow,
    fmt,
    panic::AssertUnwindSafe,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use futures_util::{FutureExt, TryFutureExt};
use tokio::time::Instant;

/// Locks a mutex. Our locks guard nothing that a panic could leave half-changed, so poison carries
/// no meaning.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `from + wait`, where a wait too long to represent means "in thirty years".
pub(crate) fn deadline(from: Instant, wait: Duration) -> Instant {
    from + wait.min(Duration::from_secs(30 * 365 * 86_400))
}

/// The output of `work`, unless it takes longer than `limit`. Work that is ready at once sets no
/// timer.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        output = work => Some(output),
        () = async { tokio::time::sleep(limit).await } => None,
    }
}

/// Keeps the head and tail of `text`, `max` bytes in all, and says how much was left out.
pub(crate) fn clip(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max {
        return text.into();
    }
    let head = text.floor_char_boundary(max / 2);
    let tail = text.ceil_char_boundary(text.len() - max / 2);
    let (left_out, head, tail) = (tail - head, &text[..head], &text[tail..]);
    format!("{head}\n[{left_out} bytes left out]\n{tail}").into()
}

/// Runs the application's code, and turns a panic into its text.
///
/// No `async fn`, which would hold `work` twice.
pub(crate) fn caught<T>(work: impl Future<Output = T>) -> impl Future<Output = Result<T, String>> {
    AssertUnwindSafe(work).catch_unwind().map_err(|panic| panic_text(&*panic).to_owned())
}

/// The message of a panic that was caught.
pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let literal = panic.downcast_ref::<&str>().copied();
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    literal.or(formatted).unwrap_or("no message")
}

/// Values derived from an immutable owner, one for each type. A wire keeps its encoding of a
/// message here, so that the message is encoded once however many requests carry it.
///
/// A clone starts empty, because its owner is about to differ.
#[derive(Default)]
pub(crate) struct Memo(OnceLock<Box<(Box<dyn Any + Send + Sync>, Self)>>);

impl Memo {
    /// Takes no lock, since each request reads the memo of every message.
    pub(crate) fn get_or_try<T: Any + Send + Sync, E>(
        &self,
        derive: impl FnOnce() -> Result<T, E>,
    ) -> Result<&T, E> {
        let mut chain = std::iter::successors(self.0.get(), |link| link.1.0.get());
        match chain.find_map(|link| link.0.downcast_ref()) {
            Some(value) => Ok(value),
            None => derive().map(|value| self.add(value)),
        }
    }

    fn add<T: Any + Send + Sync>(&self, value: T) -> &T {
        let (mut memo, mut link) = (self, Some(Box::new((Box::new(value) as _, Self::default()))));
        loop {
            if let Some(fresh) = link.take() {
                link = memo.0.set(fresh).err();
            }
            let (value, next) = &**memo.0.wait();
            match value.downcast_ref() {
                Some(value) => return value,
                None => memo = next,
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
