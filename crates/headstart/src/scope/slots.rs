//! State that features and tools keep with a session or a run, by type.

use std::{
    any::Any,
    sync::{Arc, Mutex},
};

use crate::util::lock;

/// One value of each type, made on first use.
#[derive(Default)]
pub(crate) struct Slots(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl Slots {
    pub(crate) fn get<T: Default + Any + Send + Sync>(&self) -> Arc<T> {
        if let Some(value) = self.find() {
            return value;
        }
        // It may be the application's, so it is made and dropped outside the lock.
        let fresh = Arc::<T>::default();
        let mut values = lock(&self.0);
        find(&values).unwrap_or_else(|| {
            values.push(fresh.clone());
            fresh
        })
    }

    /// The value of this type, if it has been made.
    pub(crate) fn find<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        find(&lock(&self.0))
    }

    pub(crate) fn clear(&self) {
        let _values = std::mem::take(&mut *lock(&self.0));
    }
}

fn find<T: Any + Send + Sync>(values: &[Arc<dyn Any + Send + Sync>]) -> Option<Arc<T>> {
    values.iter().find(|value| value.is::<T>())?.clone().downcast().ok()
}
