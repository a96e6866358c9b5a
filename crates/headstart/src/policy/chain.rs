//! The verdict on a call, from its own agent's policy and those of the runs above it.

use std::sync::Arc;

use super::{
    Approval, Hooks, Permissions, Verdict,
    permissions::{ONLY_READS, Ruling},
    roster::{Roster, Suspects, may_be_meant_for},
};
use crate::{
    error::{Error, ErrorKind},
    event::{EventKind, Wait},
    tool::{Access, Action, Call, Parsed, Registered, ToolError},
    util::{lock, within},
};

/// One agent's hooks and permissions.
#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) hooks: Hooks,
    /// A call must pass each. With none, a nested run adds nothing to what it inherits.
    permissions: Vec<Permissions>,
    pub(crate) roster: Roster,
    suspects: Suspects,
    /// The names of the actions that neither the mode nor a rule for a whole tool allows.
    exceptions: Vec<String>,
}

impl Policy {
    /// Checks the permissions against the tools that they bind.
    pub(crate) fn new(
        hooks: Hooks,
        permissions: Vec<Permissions>,
        roster: Roster,
    ) -> Result<Self, Error> {
        let wrong = |why: String| Error::new(ErrorKind::Config, why);
        if permissions.iter().flat_map(|set| &set.approvers).count() > 1 {
            return Err(wrong("the permissions have two approvers, and take one".to_owned()));
        }
        let mut exceptions = Vec::new();
        if !permissions.is_empty() {
            let targets = roster.targets().named.into_iter();
            exceptions.extend(targets.filter(|target| target.is_exception).map(|it| it.name));
        }
        let suspects = roster.check(&permissions).map_err(wrong)?;
        Ok(Self { hooks, permissions, roster, suspects, exceptions })
    }

    fn judge_exception(&self, tool: &str, action: &Action) -> Ruling {
        match &action.tool {
            Some(name)
                if self.exceptions.contains(name)
                    && !self
                        .permissions
                        .iter()
                        .any(|set| set.allows_exception(name, tool, action)) =>
            {
                Ruling::AskForLackOfRule
            }
            _ => Ruling::Run,
        }
    }

    /// Judges a call by the rules that match none of the tools as they are now.
    fn judge_by_strays(&self, tool: &str) -> Ruling {
        if !self.suspects.include(tool) {
            return Ruling::Run;
        }
        let targets = self.roster.targets();
        let rulings = (self.permissions.iter())
            .map(|set| set.judge_by_strays(|rule| may_be_meant_for(rule, tool, &targets)));
        rulings.max().unwrap_or(Ruling::Run)
    }
}

/// The policies that bind a run, the outermost first. Each can only take permission away.
#[derive(Clone, Debug)]
pub(crate) struct PolicyChain {
    policies: Vec<Arc<Policy>>,
    /// What applies if the outermost agent set no permissions.
    fallback: Permissions,
}

/// What the permission rules and modes say of a call.
pub(crate) enum RulesSay {
    Run,
    Ask(Box<Question>),
    Deny(String),
}

/// A call that needs approval.
pub(crate) struct Question {
    /// The depth of the outermost policy that asks.
    asker: usize,
    approval: Approval,
}

impl PolicyChain {
    pub(crate) fn new(above: Option<&Self>, own: Arc<Policy>) -> Self {
        let inherited = above.into_iter().flat_map(|above| above.policies.iter().cloned());
        Self { policies: inherited.chain([own]).collect(), fallback: Permissions::default() }
    }

    /// Every set of permissions, with the depth of its policy.
    fn sets(&self) -> impl Iterator<Item = (usize, &Permissions)> {
        self.policies.iter().enumerate().flat_map(|(depth, policy)| {
            let fallback = (depth == 0 && policy.permissions.is_empty()).then_some(&self.fallback);
            policy.permissions.iter().chain(fallback).map(move |set| (depth, set))
        })
    }

    fn permissions(&self) -> impl Iterator<Item = &Permissions> {
        self.sets().map(|(_, set)| set)
    }

    fn always_permits(&self, tool: &Registered) -> bool {
        let (name, trusted) = (tool.parts.spec.name(), tool.parts.trusted);
        self.permissions().all(|set| set.always_runs(name, trusted))
            && (trusted || self.policies.iter().all(|policy| policy.exceptions.is_empty()))
    }

    /// Whether plan mode denies the writes of a trusted tool. Other tools are judged by their actions.
    fn denies_writes_of(&self, tool: &Registered) -> bool {
        tool.parts.trusted
            && !tool.parts.runs_in_plan
            && self.permissions().any(Permissions::is_plan)
    }

    /// Whether nothing here can deny a call of this tool.
    pub(crate) fn never_denies(&self, tool: &Registered) -> bool {
        let name = tool.parts.spec.name();
        self.policies.iter().all(|it| it.hooks.guard.is_empty() && !it.suspects.include(name))
            && self.always_permits(tool)
            && !(self.denies_writes_of(tool) && tool.parts.max_effects().is_write())
    }

    /// Whether a deny or ask rule for `tool` catches `action`.
    pub(crate) fn restricts(&self, tool: &str, action: &Action) -> bool {
        self.permissions().any(|permissions| permissions.restricts(tool, action))
    }

    pub(crate) fn restricted_patterns(&self, tool: &str) -> Vec<String> {
        let rules = self.permissions().flat_map(Permissions::restrictions);
        let rules = rules.filter(|rule| rule.names(tool));
        rules.map(|rule| rule.pattern().unwrap_or("*").to_owned()).collect()
    }

    /// Asks the tool what the call needs permission for, if any rule or mode depends on that.
    pub(crate) async fn apply_rules(
        &self,
        call: &Call,
        tool: &Registered,
        input: &Parsed,
    ) -> Result<RulesSay, ToolError> {
        if self.denies_writes_of(tool) && call.effects().is_write() {
            return Ok(RulesSay::Deny(ONLY_READS.into()));
        }
        // Even a trusted tool's action may fall under the rules of another tool.
        if self.always_permits(tool) && !self.permissions().any(Permissions::has_restrictions) {
            return Ok(RulesSay::Run);
        }
        let timeout = call.state().agent().limits.tool_timeout;
        let Some(access) = within(timeout, tool.parts.tool.access(input, &call.cx)).await else {
            return Err(format!("The call could not be checked in {timeout:?}.").into());
        };
        Ok(self.judge(call, tool.parts.trusted, access?))
    }

    /// The strictest of what each policy says about each action.
    fn judge(&self, call: &Call, trusted: bool, access: Access) -> RulesSay {
        let name = call.name();
        let by_strays = self.policies.iter().map(|it| it.judge_by_strays(name)).enumerate();
        let by_strays = by_strays.map(|(depth, ruling)| (depth, ruling, None));
        let by_actions = self.sets().flat_map(|(depth, set)| {
            access.actions.iter().map(move |it| (depth, set.judge(name, trusted, it), Some(it)))
        });
        let by_exceptions = self.policies.iter().enumerate().flat_map(|(depth, policy)| {
            access.actions.iter().map(move |it| (depth, policy.judge_exception(name, it), Some(it)))
        });

        let mut asker: Option<usize> = None;
        let mut wanting = Some(Vec::new());
        for (depth, ruling, action) in by_actions.chain(by_exceptions).chain(by_strays) {
            match (ruling, &mut wanting) {
                (Ruling::Run, _) => continue,
                (Ruling::Deny(reason), _) => return RulesSay::Deny(reason),
                (Ruling::AskForLackOfRule, Some(wanting)) => wanting.extend(action.cloned()),
                (Ruling::AskForLackOfRule | Ruling::Ask, _) => wanting = None,
            }
            asker = Some(asker.map_or(depth, |outermost| outermost.min(depth)));
        }
        let Some(asker) = asker else { return RulesSay::Run };
        let approval = Approval::new(call, access.preview, wanting);
        if approval.is_allowed() {
            return RulesSay::Run;
        }
        RulesSay::Ask(Box::new(Question { asker, approval }))
    }

    /// Runs every guard, the outermost agent's first. A denial wins over a deferral, and one that
    /// suspends the run over one that does not.
    pub(crate) async fn run_guards(&self, call: &Call) -> Verdict {
        let mut verdict = Verdict::Allow;
        for guard in self.policies.iter().flat_map(|policy| &policy.hooks.guard) {
            match guard.run(call.clone()).await {
                Ok(Verdict::Allow) => {}
                Ok(Verdict::DeferAndContinue) if verdict == Verdict::Defer => {}
                Ok(deferral @ (Verdict::Defer | Verdict::DeferAndContinue)) => verdict = deferral,
                Ok(denial) => return denial,
                Err(error) => return Verdict::Deny(format!("The call is blocked: {error}.")),
            }
        }
        verdict
    }

    /// Asks the outermost approver. One further in than the policy that asks has no say.
    pub(crate) async fn ask(&self, question: Box<Question>, call: &Call) -> Verdict {
        let Question { asker, approval } = *question;
        let mut outer = self.sets().take_while(|&(depth, _)| depth <= asker);
        let Some(approver) = outer.find_map(|(_, set)| set.approver_hook()) else {
            return Verdict::deny("The call needs approval, and there is nobody to ask.");
        };
        let state = call.state();
        state.note_wait(Wait::Approval);
        lock(&state.checks).asked = Some(state.now());
        state.emit(|id| EventKind::ApprovalRequested { id });
        let verdict = approver.run(approval).await;
        verdict.unwrap_or_else(|error| Verdict::Deny(format!("The call is not approved: {error}.")))
    }
}
