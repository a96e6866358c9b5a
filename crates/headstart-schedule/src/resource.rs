//! Names for what calls read and write.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    collections::BTreeSet,
    fmt,
    hash::{Hash, Hasher},
    ops::Bound::{Included, Unbounded},
};

/// A name for something that calls read and write: a path of segments, which covers everything
/// below it.
///
/// Names mean only what the tools that share them agree on. Calls that conflict on a name keep
/// their order within a session, and do not overlap between the sessions of an agent, unless the
/// name is [per session](Self::per_session). Two resources are equal if their paths are.
///
/// ```
/// use headstart_schedule::Resource;
///
/// let stock = Resource::new("stock");
/// assert!(stock.covers(&stock.child("A-17")));
/// assert!(!stock.covers(&Resource::new("stockists")));
/// ```
#[derive(Clone)]
pub struct Resource {
    /// Each segment is escaped and followed by `/`, so that covering is being a prefix.
    path: String,
    is_per_session: bool,
}

/// The root of the local resources. No escaped segment is spelled like this.
const LOCAL: &str = "%/";

impl Resource {
    /// The root, which covers every resource but the [local](Self::local) ones. It stands for
    /// effects that are not known, and holds up only the calls of its own session.
    pub const fn everything() -> Self {
        Self { path: String::new(), is_per_session: true }
    }

    /// A resource just below the root. The name is one segment, whatever it contains.
    pub fn new(name: impl fmt::Display) -> Self {
        Self::everything().child(name)
    }

    /// State of the call's own session, such as a to-do list, which only calls that name it can see
    /// or change.
    ///
    /// [Everything](Self::everything) does not cover it, so writing it holds up no other tool. A
    /// sub-agent has its own, so it is no part of an agent's effects.
    pub fn local(name: impl fmt::Display) -> Self {
        Self::everything_local().child(name)
    }

    pub(crate) fn everything_local() -> Self {
        Self { path: LOCAL.into(), is_per_session: true }
    }

    /// Says that each conversation has its own, as each customer has a cart. Calls on it, and on its
    /// [children](Self::child), are ordered within a session and its sub-agents, and never wait for
    /// another session.
    #[must_use]
    pub fn per_session(self) -> Self {
        Self { is_per_session: true, ..self }
    }

    /// The resource one segment below this one.
    #[must_use]
    pub fn child(&self, segment: impl fmt::Display) -> Self {
        let mut segment = segment.to_string();
        if segment.contains(['%', '/']) {
            segment = segment.replace('%', "%25").replace('/', "%2F");
        }
        Self {
            path: [&self.path, &segment, "/"].concat(),
            is_per_session: self.is_per_session && !self.is_everything(),
        }
    }

    /// Whether `other` is this resource or lies below it.
    pub fn covers(&self, other: &Self) -> bool {
        other.path.starts_with(&self.path) && self.is_local() == other.is_local()
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.path.is_empty()
    }

    pub(crate) fn is_local(&self) -> bool {
        self.path.starts_with(LOCAL)
    }

    pub(crate) fn is_per_session(&self) -> bool {
        self.is_per_session
    }

    #[doc(hidden)]
    pub fn key(&self) -> &str {
        &self.path
    }

    /// The keys of the resources that cover this one, itself left out.
    #[doc(hidden)]
    pub fn keys_above(&self) -> impl Iterator<Item = &str> {
        let ends = self.path.match_indices('/').map(|(at, _)| at + 1);
        let root = (!self.is_local()).then_some(0);
        let ends = root.into_iter().chain(ends).filter(|&end| end < self.path.len());
        ends.map(|end| &self.path[..end])
    }

    /// Whether a claim on this resource makes one on `other`, which it covers, needless.
    fn stands_in_for(&self, other: &Self) -> bool {
        !self.is_per_session || other.is_per_session
    }
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl Eq for Resource {}

impl PartialOrd for Resource {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Resource {
    fn cmp(&self, other: &Self) -> Ordering {
        self.path.cmp(&other.path)
    }
}

impl Hash for Resource {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, path) =
            self.path.strip_prefix(LOCAL).map_or(("", &*self.path), |path| ("local:", path));
        write!(f, "{prefix}{}", path.strip_suffix('/').unwrap_or("*"))
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Resources in the order of their paths, none of which another makes needless. One call can name
/// thousands, so no operation on one resource looks at them all.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ResourceSet(BTreeSet<Member>);

/// A resource that can be looked up by its path.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Member(Resource);

impl Borrow<str> for Member {
    fn borrow(&self) -> &str {
        &self.0.path
    }
}

impl ResourceSet {
    pub(crate) const fn new() -> Self {
        Self(BTreeSet::new())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Resource> {
        self.0.iter().map(|member| &member.0)
    }

    pub(crate) fn insert(&mut self, new: Resource) {
        if self.covering(&new).any(|above| above.stands_in_for(&new)) {
            return;
        }
        let needless = self.covered_by(&new).filter(|below| new.stands_in_for(below));
        for below in needless.cloned().collect::<Vec<_>>() {
            self.0.remove(below.key());
        }
        self.0.insert(Member(new));
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        if other.0.len() > self.0.len() {
            std::mem::swap(self, &mut other);
        }
        for Member(resource) in other.0 {
            self.insert(resource);
        }
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Resource) -> bool) {
        self.0.retain(|member| keep(&member.0));
    }

    pub(crate) fn covers(&self, resource: &Resource) -> bool {
        self.covering(resource).next().is_some()
    }

    pub(crate) fn overlaps(&self, resource: &Resource) -> bool {
        self.covers(resource) || self.covered_by(resource).next().is_some()
    }

    fn covering<'a>(&'a self, resource: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        let keys = resource.keys_above().chain([resource.key()]);
        keys.filter_map(|key| self.0.get(key)).map(|member| &member.0)
    }

    fn covered_by<'a>(&'a self, resource: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        let from_here = self.0.range::<str, _>((Included(resource.key()), Unbounded));
        let below = from_here.map(|member| &member.0);
        let below = below.take_while(|other| other.path.starts_with(&resource.path));
        below.filter(|other| resource.covers(other))
    }
}

impl fmt::Debug for ResourceSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
