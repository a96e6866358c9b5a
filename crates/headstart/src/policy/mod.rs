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
    /// The decision comes later, as with [`Defer`](Self::Defer), but the conversation goes on. The
    /// call's result, with the status `NotRun`, tells the model that it is pending. The decision runs
    /// the call between two runs, and the model gets its real result as a notice.
    ///
    /// - Until then, reads see the world without the call. The same call is not run if the model makes
    ///   it again, and neither is a write that conflicts with it. Effects that cover everything count
    ///   only between calls of one tool, so such a call leaves the other tools free.
    /// - A rewind that removes the call withdraws it. It outlasts a summary and a hand-off, and is not
    ///   copied to a fork.
    /// - A session has at most 32 such calls. One more is not run.
    /// - When it runs, the call cannot hand the session over or end the run.
    ///
    /// For an [external tool](crate::tool::external_tool), or if another guard answers `Defer`, this
    /// is `Defer`. In a nested run, or the fork of an independent notice, it denies.
    DeferAndContinue,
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
