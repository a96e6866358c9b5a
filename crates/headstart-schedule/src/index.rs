//! Finds conflicts without comparing every pair of calls.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
};

use crate::effects::Effects;

/// A ticket leaves a mark at each resource that it claims, and at each resource above those. A
/// claim then conflicts with the marks at or below its own resource, and with those made exactly
/// at one above it.
///
/// Resources are known by a keyed hash. A collision could only make a call wait needlessly.
#[derive(Debug, Default)]
pub(crate) struct Index {
    marks: BTreeSet<(Mark, u64)>,
    hasher: RandomState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    resource: u64,
    /// The claim is on something below the resource, not on all of it.
    below: bool,
    write: bool,
}

pub(crate) type Marks = Vec<Mark>;

impl Index {
    pub(crate) fn insert(&mut self, ticket: u64, effects: &Effects) -> Marks {
        let mut marks = Marks::new();
        for (resource, write) in effects.claims() {
            let above = resource.keys_above().map(|key| (key, true));
            let keys = above.chain([(resource.key(), false)]);
            marks.extend(keys.map(|(key, below)| Mark { resource: self.hash(key), below, write }));
        }
        self.marks.extend(marks.iter().map(|&mark| (mark, ticket)));
        marks
    }

    pub(crate) fn remove(&mut self, ticket: u64, marks: &Marks) {
        for &mark in marks {
            self.marks.remove(&(mark, ticket));
        }
    }

    /// The last ticket before `ticket` that conflicts with `effects`.
    pub(crate) fn latest_conflict(&self, ticket: u64, effects: &Effects) -> Option<u64> {
        let mut latest = None;
        for (resource, we_write) in effects.claims() {
            let own = self.hash(resource.key());
            let above = resource.keys_above().map(|key| (self.hash(key), false));
            for (resource, below) in above.chain([(own, false), (own, true)]) {
                for write in [true, false].into_iter().filter(|&write| write || we_write) {
                    let mark = Mark { resource, below, write };
                    let found = self.marks.range((mark, 0)..(mark, ticket)).next_back();
                    latest = latest.max(found.map(|&(_, ticket)| ticket));
                }
            }
        }
        latest
    }

    fn hash(&self, key: &str) -> u64 {
        if key.is_empty() { 0 } else { self.hasher.hash_one(key) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::Resource;

    fn draw(dice: &mut fastrand::Rng) -> Effects {
        (0..dice.usize(..3)).fold(Effects::pure(), |effects, _| {
            let length = dice.usize(..4);
            let name = |_| ["a", "ab", "a/b", "", "%"][dice.usize(..5)];
            let path: Vec<_> = (0..length).map(name).collect();
            let root =
                if dice.u8(..4) == 0 { Resource::local("a") } else { Resource::everything() };
            let resource = path.into_iter().fold(root, |above, name| above.child(name));
            effects.and(if dice.bool() {
                Effects::reads(resource)
            } else {
                Effects::writes(resource)
            })
        })
    }

    #[test]
    fn it_agrees_with_comparing_every_pair() {
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (mut index, mut live) = (Index::default(), Vec::new());
            for ticket in 0..12 {
                let effects = draw(&mut dice);
                let marks = index.insert(ticket, &effects);
                live.push((ticket, effects, marks));
                if dice.usize(..3) == 0 {
                    let (gone, _, marks) = live.remove(dice.usize(..live.len()));
                    index.remove(gone, &marks);
                }
            }
            for (at, (ticket, effects, _)) in live.iter().enumerate() {
                let expected =
                    live[..at].iter().rfind(|(_, earlier, _)| earlier.conflicts_with(effects));
                assert_eq!(index.latest_conflict(*ticket, effects), expected.map(|found| found.0));
            }
        }
    }
}
