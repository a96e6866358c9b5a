//! A question for the approver, and the answers that a session remembers.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use super::Rule;
use crate::{
    tool::{Action, Call},
    util::lock,
};

/// How many rules a session remembers. Beyond it the oldest is forgotten, and its calls ask again.
const MAX_GRANTS: usize = 1000;

/// A question for the approver.
///
/// ```
/// use headstart::policy::{Permissions, Verdict};
///
/// # async fn user_says_always(_: &[headstart::policy::Rule]) -> bool { true }
/// let permissions = Permissions::default().approver(|approval| async move {
///     if !user_says_always(approval.rules()).await {
///         return Ok(Verdict::deny("The user said no."));
///     }
///     approval.allow_for_session();
///     Ok(Verdict::Allow)
/// });
/// ```
#[derive(Clone, Debug)]
pub struct Approval {
    call: Call,
    preview: Option<String>,
    /// The actions that ask. `None` if no allow rule could settle the question.
    wanting: Option<Vec<Action>>,
    rules: Vec<Rule>,
}

impl Approval {
    pub(super) fn new(
        call: &Call,
        preview: Option<String>,
        mut wanting: Option<Vec<Action>>,
    ) -> Self {
        if let Some(wanting) = &mut wanting {
            let granted = Grants::of(call).rules();
            wanting.retain(|action| !is_granted(&granted, call.name(), action));
        }
        let rules = narrow_rules(call.name(), wanting.as_deref().unwrap_or_default());
        Self { call: call.clone(), preview, wanting, rules: rules.unwrap_or_default() }
    }

    /// The call.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// What to show: the command or the diff if the tool gives one, and otherwise the input. It
    /// holds the model's text, so escape it for wherever it goes.
    pub fn preview(&self) -> &str {
        self.preview.as_deref().unwrap_or(self.call.input().as_str())
    }

    /// The narrow allow rules under which this call would run unasked, such as
    /// `bash(cargo test *)`. They hold the model's text.
    ///
    /// There are none if a deny or ask rule is what asks, or if no pattern describes the call.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Adds [`rules`](Self::rules) to the session, for its sub-agents too. They last while the
    /// session is in memory, and deny and ask rules still win over them.
    pub fn allow_for_session(&self) {
        let grants = Grants::of(&self.call);
        let mut granted = lock(&grants.0);
        granted.extend(self.rules.iter().cloned());
        let excess = granted.len().saturating_sub(MAX_GRANTS);
        granted.drain(..excess);
    }

    /// Whether rules that were [added](Self::allow_for_session) since the question was put allow
    /// the call. An approver whose questions take turns can then skip this one.
    pub fn is_allowed(&self) -> bool {
        let Some(wanting) = &self.wanting else { return false };
        let granted = Grants::of(&self.call).rules();
        wanting.iter().all(|action| is_granted(&granted, self.call.name(), action))
    }
}

/// An action for which no rule could be offered is not allowed by one that was offered for another.
fn is_granted(granted: &VecDeque<Rule>, tool: &str, action: &Action) -> bool {
    action.narrow_pattern.is_some() && granted.iter().any(|rule| rule.allows(tool, action))
}

/// One rule for each action, if each has one.
fn narrow_rules(tool: &str, actions: &[Action]) -> Option<Vec<Rule>> {
    let mut rules = Vec::new();
    for action in actions {
        let rule = Rule::new(tool, action.narrow_pattern.as_deref()?);
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    Some(rules)
}

/// The allow rules that the approver has added to a session.
#[derive(Default)]
struct Grants(Mutex<VecDeque<Rule>>);

impl Grants {
    /// Those of the session at the top of the call's tree of runs.
    fn of(call: &Call) -> Arc<Self> {
        let run = call.state().run();
        run.ancestors().last().map_or(run, |(root, _)| root).session.state()
    }

    /// A copy, since a tool's matcher must not run under the lock.
    fn rules(&self) -> VecDeque<Rule> {
        lock(&self.0).clone()
    }
}
