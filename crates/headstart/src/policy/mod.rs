//! Who decides what: hooks, permissions and ready-made policies.

mod approval;
mod chain;
mod condense;
mod hooks;
mod permissions;
mod reviewer;
mod roster;
mod round;
mod rule;
mod triage;

pub use self::{
    approval::Approval,
    hooks::Hooks,
    permissions::{Mode, Permissions},
    reviewer::Reviewer,
    round::Round,
    rule::Rule,
};
pub(crate) use self::{
    chain::{Policy, PolicyChain, RulesSay},
    roster::Roster,
};

/// A guard's or an approver's decision on one call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// No objection. From a guard, this leaves the other guards and the permissions their say.
    Allow,
    /// The call does not run, and the model reads the reason.
    Deny(String),
    /// The call does not run, no other call starts, and the run ends.
    DenyAndStop(String),
    /// The decision comes later, through [`Session::resolve`](crate::session::Session::resolve). Calls
    /// that conflict with this one wait with it, the others finish, and the run ends as
    /// [suspended](crate::event::Stop::Suspended). In a nested run or a fork, this denies.
    Defer,
}

impl Verdict {
    /// Denies the call.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self::Deny(reason.into())
    }

    /// Denies the call and ends the run.
    pub fn deny_and_stop(reason: impl Into<String>) -> Self {
        Self::DenyAndStop(reason.into())
    }
}
