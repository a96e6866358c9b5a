//! The ids of sessions, and of those that hang under them.
//!
//! A fork or a sub-agent has its parent's id, `~` and 16 hex digits. So a store needs no index to find
//! what hangs under a session.

use crate::error::{Error, ErrorKind};

/// The longest id that an application can choose.
const MAX_CHOSEN_BYTES: usize = 256;
/// The longest id of all, which leaves room for 45 generations under the longest chosen one.
const MAX_BYTES: usize = 1024;
const DIGITS: usize = 16;

pub(crate) fn check(id: &str) -> Result<(), Error> {
    let fits = root_of(id).len() <= MAX_CHOSEN_BYTES && id.len() <= MAX_BYTES;
    if fits && !id.is_empty() && !id.contains(char::is_control) {
        return Ok(());
    }
    let message =
        format!("a session's id has 1 to {MAX_CHOSEN_BYTES} bytes and no control characters");
    Err(Error::new(ErrorKind::InvalidRequest, message))
}

pub(crate) fn fresh() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// A fresh id under `parent`, or under its nearest ancestor whose id leaves room.
pub(crate) fn fresh_under(mut parent: &str) -> String {
    while parent.len() + 1 + DIGITS > MAX_BYTES
        && let Some(ancestor) = parent_of(parent)
    {
        parent = ancestor;
    }
    // Each half of a UUID has a few fixed bits, in places where the other has none.
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{parent}~{:016x}", high ^ low)
}

/// What the ids under `id` begin with.
pub(crate) fn prefix_under(id: &str) -> String {
    format!("{id}~")
}

/// Whether `id` hangs under `ancestor`, at any depth. Formats 1 and 2 cut a long parent's id, so the
/// generations in between may have fewer digits.
pub(crate) fn is_under(id: &str, ancestor: &str) -> bool {
    let generations = id.strip_prefix(ancestor).and_then(|rest| rest.strip_prefix('~'));
    parent_of(id).is_some() && generations.is_some_and(|all| all.split('~').all(is_hex))
}

/// The id that the application chose, for this session or for the one that it hangs under.
pub(super) fn root_of(id: &str) -> &str {
    std::iter::successors(Some(id), |id| parent_of(id)).last().unwrap_or(id)
}

fn parent_of(id: &str) -> Option<&str> {
    let (parent, digits) = id.rsplit_once('~')?;
    (digits.len() == DIGITS && is_hex(digits)).then_some(parent)
}

fn is_hex(digits: &str) -> bool {
    digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}
