//! Small helpers that know nothing of models.

use std::{
    any::Any,
    borrow::Cow,
    error::Error,
    iter,
    net::IpAddr,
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

/// An error and its sources, from the outermost to the innermost.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// The text of the innermost error, which is the one that names the cause.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// Whether the host of a URL is this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn this_machine_is_known_in_each_spelling() {
        for host in ["localhost", "127.0.0.2", "[::1]", "[::ffff:7f00:1]"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["", "localhost.example", "192.0.2.1"] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
