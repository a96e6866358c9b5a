//! Small helpers that know nothing of models.

use std::{
    any::Any,
    borrow::Cow,
    panic::AssertUnwindSafe,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::{FutureExt, TryFutureExt};
use tokio::time::Instant;

/// Locks a mutex. Our locks guard nothing that a panic could leave half-changed, so poison carries
/// no meaning.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `from + wait`, where a wait too long to represent means "in thirty years".
pub fn deadline(from: Instant, wait: Duration) -> Instant {
    from + wait.min(Duration::from_secs(30 * 365 * 86_400))
}

/// Keeps the head and tail of `text`, `max` bytes in all, and says how much was left out.
pub fn clip(text: &str, max: usize) -> Cow<'_, str> {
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
pub fn caught<T>(work: impl Future<Output = T>) -> impl Future<Output = Result<T, String>> {
    AssertUnwindSafe(work).catch_unwind().map_err(|panic| panic_text(&*panic).to_owned())
}

/// The message of a panic that was caught.
pub fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let literal = panic.downcast_ref::<&str>().copied();
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    literal.or(formatted).unwrap_or("no message")
}
