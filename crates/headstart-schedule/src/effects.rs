//! What a call touches.

use std::fmt;

/// A name for something that calls read and write: a path of segments, which covers everything
/// below it.
///
/// Names mean only what the tools that share them agree on.
///
/// ```
/// use headstart_schedule::Resource;
///
/// let stock = Resource::new("stock");
/// assert!(stock.covers(&stock.child("A-17")));
/// assert!(!stock.covers(&Resource::new("stockists")));
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
// Each segment is escaped and followed by `/`, so that covering is being a prefix.
pub struct Resource(String);

/// The root of the local resources. No escaped segment is spelled like this.
const LOCAL: &str = "%/";

impl Resource {
    /// The root, which covers every resource but the [local](Self::local) ones.
    pub const fn everything() -> Self {
        Self(String::new())
    }

    /// A resource just below the root. The name is one segment, whatever it contains.
    pub fn new(name: impl fmt::Display) -> Self {
        Self::everything().child(name)
    }

    /// State of the call's own session, such as a to-do list,
    /// which only calls that name it can see or change.
    ///
    /// [Everything](Self::everything) does not cover it, so writing it holds up no other tool. A
    /// sub-agent has its own, so it is no part of an agent's effects.
    pub fn local(name: impl fmt::Display) -> Self {
        Self(LOCAL.into()).child(name)
    }

    /// The resource one segment below this one.
    #[must_use]
    pub fn child(&self, segment: impl fmt::Display) -> Self {
        let mut segment = segment.to_string();
        if segment.contains(['%', '/']) {
            segment = segment.replace('%', "%25").replace('/', "%2F");
        }
        Self([&self.0, &segment, "/"].concat())
    }

    /// Whether `other` is this resource or lies below it.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0) && self.is_local() == other.is_local()
    }

    fn is_local(&self) -> bool {
        self.0.starts_with(LOCAL)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.covers(other) || other.covers(self)
    }

    #[doc(hidden)]
    pub fn key(&self) -> &str {
        &self.0
    }

    /// The keys of the resources that cover this one, itself left out.
    #[doc(hidden)]
    pub fn keys_above(&self) -> impl Iterator<Item = &str> {
        let ends = self.0.match_indices('/').map(|(at, _)| at + 1);
        let root = (!self.is_local()).then_some(0);
        root.into_iter().chain(ends).filter(|&end| end < self.0.len()).map(|end| &self.0[..end])
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, path) =
            self.0.strip_prefix(LOCAL).map_or(("", &*self.0), |path| ("local:", path));
        write!(f, "{prefix}{}", path.strip_suffix('/').unwrap_or("*"))
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The resources that a call reads and writes.
///
/// Two calls conflict when their resources overlap and one of them writes. A call waits for
/// exactly the earlier calls that conflict with it. Writing a resource includes reading it.
///
/// ```
/// use headstart_schedule::{Effects, Resource};
///
/// let account = |id| Resource::new("accounts").child(id);
/// let transfer = Effects::writes(account(1)).and(Effects::writes(account(2)));
/// assert!(transfer.conflicts_with(&Effects::reads(account(2))));
/// assert!(!transfer.conflicts_with(&Effects::reads(account(3))));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effects {
    reads: Vec<Resource>,
    writes: Vec<Resource>,
    irreversible: bool,
}

impl Effects {
    /// Touches nothing that another call can change or see.
    pub const fn pure() -> Self {
        Self { reads: Vec::new(), writes: Vec::new(), irreversible: false }
    }

    /// Reads one resource.
    pub fn reads(resource: Resource) -> Self {
        Self { reads: vec![resource], ..Self::pure() }
    }

    /// Reads and writes one resource.
    pub fn writes(resource: Resource) -> Self {
        Self { writes: vec![resource], ..Self::pure() }
    }

    /// May read anything, and writes nothing.
    pub fn read_only() -> Self {
        Self::reads(Resource::everything())
    }

    /// May read and write anything. A tool that declares nothing has these effects.
    pub fn everything() -> Self {
        Self::writes(Resource::everything())
    }

    /// The effects of both.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        for (ours, theirs) in [(&mut self.reads, other.reads), (&mut self.writes, other.writes)] {
            ours.extend(theirs);
            ours.sort_unstable_by(|a, b| (a.is_local(), a).cmp(&(b.is_local(), b)));
            ours.dedup_by(|later, earlier| earlier.covers(later));
        }
        self.irreversible |= other.irreversible;
        self
    }

    /// Marks the call as one that cannot be taken back, such as a payment or an e-mail. Even under
    /// [`Dispatch::Eager`](crate::Dispatch::Eager) it waits for the message to end cleanly.
    #[must_use]
    pub fn irreversible(mut self) -> Self {
        self.irreversible = true;
        self
    }

    /// Whether the call cannot be taken back.
    pub fn is_irreversible(&self) -> bool {
        self.irreversible
    }

    /// Whether the call changes anything. A write never runs twice; any other call may be
    /// dropped part-way and run again.
    pub fn is_write(&self) -> bool {
        self.irreversible || !self.writes.is_empty()
    }

    pub(crate) fn writes_everything(&self) -> bool {
        self.writes.contains(&Resource::everything())
    }

    /// Whether the two calls must run in order.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.claims().any(|(ours, we_write)| {
            other
                .claims()
                .any(|(theirs, they_write)| (we_write || they_write) && ours.overlaps(theirs))
        })
    }

    /// Whether `other` does nothing outside its own session that these effects do not.
    pub fn covers(&self, other: &Self) -> bool {
        (self.irreversible || !other.irreversible)
            && other.claims().filter(|(theirs, _)| !theirs.is_local()).all(
                |(theirs, they_write)| {
                    self.claims()
                        .any(|(ours, we_write)| (we_write || !they_write) && ours.covers(theirs))
                },
            )
    }

    /// Each resource, and whether it is written.
    pub fn claims(&self) -> impl Iterator<Item = (&Resource, bool)> {
        let reads = self.reads.iter().map(|resource| (resource, false));
        reads.chain(self.writes.iter().map(|resource| (resource, true)))
    }

    /// Conflicts with every call that is not pure, even one that touches only local resources.
    #[doc(hidden)]
    pub fn everything_and_local() -> Self {
        Self::everything().and(Self::writes(Resource(LOCAL.into())))
    }

    /// The claims of these effects that fall on `resources`. Local ones are left out.
    pub(crate) fn restricted_to(&self, resources: &[Resource]) -> Self {
        let mut restricted = Self::pure();
        for (claimed, is_write) in self.claims().filter(|(claimed, _)| !claimed.is_local()) {
            for resource in resources.iter().filter(|resource| resource.overlaps(claimed)) {
                let narrower = if resource.covers(claimed) { claimed } else { resource };
                let claim = if is_write { Self::writes } else { Self::reads };
                restricted = restricted.and(claim(narrower.clone()));
            }
        }
        restricted
    }

    /// These effects as they look from outside their session.
    #[doc(hidden)]
    pub fn outward(mut self) -> Self {
        self.reads.retain(|resource| !resource.is_local());
        self.writes.retain(|resource| !resource.is_local());
        self
    }

    /// These effects without their claims on everything: what background work keeps a place on.
    pub(crate) fn named(mut self) -> Self {
        self.reads.retain(|resource| !resource.0.is_empty());
        self.writes.retain(|resource| !resource.0.is_empty());
        self
    }
}
