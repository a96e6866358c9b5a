//! A call of a sub-agent: its effects and its run.

use std::{cell::RefCell, sync::Arc};

use headstart::{
    Agent, Effects,
    message::ToolSpec,
    session::{Run, Session},
    tool::{RuleTargets, Tool, ToolContext, ToolError, ToolOutput},
};

use super::{
    Background, SubAgent,
    findings::{FindingSink, Forwarding},
    input::{self, Input},
    named::NamedChildren,
    report,
};
use crate::workspace::ReadOnlyRun;

pub(super) struct SubAgentTool(pub(super) SubAgent);

impl SubAgentTool {
    fn agent(&self, cx: &ToolContext) -> Agent {
        self.0.agent.clone().unwrap_or_else(|| Agent::of(cx))
    }

    fn effects_of(&self, agent: Option<&Agent>) -> Effects {
        let most = self.0.max_effects.clone().or_else(|| agent.map(Agent::max_effects));
        // The child's calls lock what they touch, so no other session waits for its requests.
        most.unwrap_or(Effects::pure()).per_session()
    }

    /// Looks at the agent's tools. Agents can contain each other through toolsets, so a tool that is
    /// met again during its own visit gives nothing.
    fn visit<T>(&self, look: impl FnOnce() -> T) -> Option<T> {
        thread_local!(static VISITING: RefCell<Vec<*const SubAgentTool>> = RefCell::default());
        struct Visit;
        impl Drop for Visit {
            fn drop(&mut self) {
                VISITING.with_borrow_mut(Vec::pop);
            }
        }
        if VISITING.with_borrow(|visiting| visiting.contains(&&raw const *self)) {
            return None;
        }
        VISITING.with_borrow_mut(|visiting| visiting.push(self));
        let _visit = Visit;
        Some(look())
    }

    fn child_name<'a>(&self, input: &'a Input) -> Option<&'a str> {
        input.name.as_deref().filter(|name| self.0.max_kept > 0 && !name.is_empty())
    }

    async fn run(&self, run: Run, input: &Input, cx: &ToolContext) -> Result<String, ToolError> {
        let forwarding = match (self.0.forwards_findings, self.in_background(input)) {
            (false, _) => Forwarding::Never,
            (true, false) => Forwarding::WithAnswer,
            (true, true) => Forwarding::AsNotices,
        };
        let sink = Arc::new(FindingSink::new(&self.0.name, cx, forwarding));
        let mut run = run.within(cx).context(sink.clone());
        if self.0.max_effects.as_ref().is_some_and(|most| Effects::read_only().covers(most)) {
            run = run.context(ReadOnlyRun);
        }
        if self.0.agent.is_none() {
            run = run.tools(cx.tools().iter().map(ToolSpec::name));
        }
        let ended = run.await;
        report::result(ended, &sink.take_for_answer())
    }

    async fn run_named(
        &self,
        name: &str,
        input: &Input,
        cx: &ToolContext,
    ) -> Result<String, ToolError> {
        let kept = Session::of(cx).state::<NamedChildren>();
        let agent = self.agent(cx);
        let child = kept.get_or_add(&self.0.name, name, self.0.max_kept, || {
            agent.session_under(Session::of(cx))
        })?;
        let is_new = child.messages().is_empty();
        let answer = async {
            let prompt = if is_new {
                self.0.shared_context.prompt(&input.task, cx).await?
            } else {
                input.task.clone()
            };
            self.run(child.send(prompt), input, cx).await
        };
        let answer = answer.await;
        if input.last == Some(true) || child.messages().is_empty() {
            kept.remove(&self.0.name, name);
        }
        // Named children do not survive a restart, so tell the model when it has reached a new one.
        answer.map(|text| if is_new { format!("[{name:?} is new.]\n{text}") } else { text })
    }
}

impl Tool for SubAgentTool {
    type Input = Input;

    fn spec(&self) -> ToolSpec {
        let spec = ToolSpec::new(&self.0.name, &self.0.description, input::schema(&self.0));
        match self.0.background {
            Background::Always => spec.with_output_format(
                "A task's id, at once. The sub-agent's answer arrives later, as a notice.",
            ),
            Background::Never | Background::OnRequest => spec,
        }
    }

    fn max_effects(&self) -> Effects {
        self.visit(|| self.effects_of(self.0.agent.as_ref())).unwrap_or(Effects::pure())
    }

    fn rule_targets(&self) -> RuleTargets {
        self.visit(|| self.0.agent.as_ref().map(Agent::rule_targets)).flatten().unwrap_or_default()
    }

    async fn classify(&self, input: &Input, cx: &ToolContext) -> Result<Effects, ToolError> {
        let effects = self.effects_of(Some(&self.agent(cx)));
        let kept = NamedChildren::resource(&self.0.name);
        Ok(match self.child_name(input) {
            // Ending a child frees a place for another, so it is ordered with calls to any name.
            Some(_) if input.last == Some(true) => effects.and(Effects::writes(kept)),
            Some(name) => effects.and(Effects::writes(kept.child(name))),
            None => effects,
        })
    }

    fn in_background(&self, input: &Input) -> bool {
        match self.0.background {
            Background::Never => false,
            Background::OnRequest => input.background == Some(true),
            Background::Always => true,
        }
    }

    async fn call(&self, input: Input, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        if input.task.trim().is_empty() {
            return Err("`task` is empty.".into());
        }
        let answer = match self.child_name(&input) {
            Some(name) => self.run_named(name, &input, &cx).await,
            None => {
                let prompt = self.0.shared_context.prompt(&input.task, &cx).await?;
                let child = self.agent(&cx).session_under(Session::of(&cx));
                self.run(child.send(prompt).into_query(), &input, &cx).await
            }
        };
        answer.map(Into::into)
    }
}
