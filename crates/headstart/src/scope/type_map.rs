//! Data and settings, by type.

use std::{
    any::{Any, type_name},
    fmt,
    sync::{Arc, Weak},
};

/// A few values of distinct types. They are never stored.
#[derive(Clone, Default)]
pub(crate) struct TypeMap(Vec<Named>);

/// A value, and the name of its type.
type Named = (Arc<dyn Any + Send + Sync>, &'static str);

impl TypeMap {
    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().find_map(|(value, _)| value.downcast_ref())
    }

    pub(crate) fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        self.put((Arc::new(value), type_name::<T>()));
    }

    pub(crate) fn insert_some<T: Any + Send + Sync>(&mut self, value: Option<T>) {
        if let Some(value) = value {
            self.insert(value);
        }
    }

    /// Adds `other`'s values, which win over those of the same type.
    pub(crate) fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|value| self.put(value.clone()));
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity(self.0.iter().map(|(value, _)| Arc::downgrade(value)).collect())
    }

    pub(crate) fn type_names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(_, name)| *name)
    }

    fn put(&mut self, new: Named) {
        self.0.retain(|(old, _)| (**old).type_id() != (*new.0).type_id());
        self.0.push(new);
    }
}

/// Equal for two maps that hold the very same values. It keeps none of them alive.
#[derive(Clone)]
pub(crate) struct Identity(Vec<Weak<dyn Any + Send + Sync>>);

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        let mut pairs = self.0.iter().zip(&other.0);
        self.0.len() == other.0.len() && pairs.all(|(ours, theirs)| ours.ptr_eq(theirs))
    }
}

impl fmt::Debug for TypeMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TypeMap({} values)", self.0.len())
    }
}
