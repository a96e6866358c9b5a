//! The crate's mutex. It has a module of its own so that the test of races can swap in loom's.

use std::sync::PoisonError;
pub(crate) use std::sync::{Mutex, MutexGuard};

/// Locks a mutex. No lock here guards anything that a panic could leave half-changed, so poison
/// carries no meaning.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
