//! What a call touches.

use crate::resource::{Resource, ResourceSet};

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
    reads: ResourceSet,
    writes: ResourceSet,
    irreversible: bool,
}

impl Effects {
    /// Touches nothing that another call can change or see.
    pub const fn pure() -> Self {
        Self { reads: ResourceSet::new(), writes: ResourceSet::new(), irreversible: false }
    }

    /// Reads one resource.
    pub fn reads(resource: Resource) -> Self {
        Self::pure().claiming(resource, false)
    }

    /// Reads and writes one resource.
    pub fn writes(resource: Resource) -> Self {
        Self::pure().claiming(resource, true)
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
        self.reads.append(other.reads);
        self.writes.append(other.writes);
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
        self.writes.covers(&Resource::everything())
    }

    /// Whether the two calls must run in order.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        other.claims().any(|(theirs, they_write)| {
            self.writes.overlaps(theirs) || they_write && self.reads.overlaps(theirs)
        })
    }

    /// Whether `other` does nothing outside its own session that these effects do not.
    pub fn covers(&self, other: &Self) -> bool {
        let mut claims = other.claims().filter(|(theirs, _)| !theirs.is_local());
        (self.irreversible || !other.irreversible)
            && claims.all(|(theirs, they_write)| {
                self.writes.covers(theirs) || !they_write && self.reads.covers(theirs)
            })
    }

    /// The same effects, with every resource [per session](Resource::per_session). It suits a call
    /// that only delegates, as to a sub-agent, whose own calls then wait for other sessions.
    #[must_use]
    pub fn per_session(&self) -> Self {
        let nothing = Self { irreversible: self.irreversible, ..Self::pure() };
        self.claims().fold(nothing, |effects, (resource, is_write)| {
            effects.claiming(resource.clone().per_session(), is_write)
        })
    }

    /// Each resource, and whether it is written.
    pub fn claims(&self) -> impl Iterator<Item = (&Resource, bool)> {
        let reads = self.reads.iter().map(|resource| (resource, false));
        reads.chain(self.writes.iter().map(|resource| (resource, true)))
    }

    /// Conflicts with every call that is not pure, even one that touches only local resources.
    #[doc(hidden)]
    pub fn everything_and_local() -> Self {
        Self::everything().and(Self::writes(Resource::everything_local()))
    }

    /// The claims that concern other sessions: those that are not per session, and the parts of the
    /// others that fall on `listed`.
    pub(crate) fn between_sessions(&self, listed: &[Resource]) -> Self {
        let mut shared = Self::pure();
        for (claimed, is_write) in self.claims().filter(|(claimed, _)| !claimed.is_local()) {
            if !claimed.is_per_session() || listed.iter().any(|it| it.covers(claimed)) {
                shared = shared.claiming(claimed.clone(), is_write);
                continue;
            }
            for resource in listed.iter().filter(|resource| claimed.covers(resource)) {
                shared = shared.claiming(resource.clone(), is_write);
            }
        }
        shared
    }

    pub(crate) fn concerns_other_sessions(&self, listed: &[Resource]) -> bool {
        self.claims().any(|(claimed, _)| {
            !claimed.is_per_session()
                || listed
                    .iter()
                    .any(|it| !it.is_local() && (it.covers(claimed) || claimed.covers(it)))
        })
    }

    fn claiming(mut self, resource: Resource, is_write: bool) -> Self {
        if is_write {
            self.writes.insert(resource);
        } else {
            self.reads.insert(resource);
        }
        self
    }

    /// These effects as they look from outside their session.
    #[doc(hidden)]
    pub fn outward(mut self) -> Self {
        self.reads.retain(|resource| !resource.is_local());
        self.writes.retain(|resource| !resource.is_local());
        self
    }

    /// These effects without their claims on everything: what background work keeps a place on.
    #[doc(hidden)]
    pub fn named(mut self) -> Self {
        self.reads.retain(|resource| !resource.is_everything());
        self.writes.retain(|resource| !resource.is_everything());
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_catch_all_does_not_swallow_a_name_that_other_sessions_share() {
        let stock = || Effects::writes(Resource::new("stock"));
        let cart = || Effects::writes(Resource::new("cart").per_session().child(1));
        for effects in [
            Effects::everything().and(stock()).and(cart()),
            cart().and(stock()).and(Effects::everything()),
            stock().per_session().and(stock()),
            stock().and(stock().per_session()),
        ] {
            assert_eq!(effects.between_sessions(&[]), stock(), "{effects:?}");
        }
        assert_eq!(Effects::everything().and(cart()), Effects::everything());
    }

    /// Comparing every pair of these would take minutes.
    #[test]
    fn a_call_can_name_very_many_resources() {
        let rows = |numbers: std::ops::Range<u32>| {
            let each = numbers.map(|number| Effects::writes(Resource::new("rows").child(number)));
            each.fold(Effects::pure(), Effects::and)
        };
        let (low, high) = (rows(0..30_000), rows(30_000..60_000));
        assert!(!low.conflicts_with(&high) && low.conflicts_with(&rows(29_999..30_001)));
        assert!(low.covers(&low.between_sessions(&[])) && !low.covers(&high));
        assert_eq!(low.and(Effects::writes(Resource::new("rows"))).claims().count(), 1);
    }
}
