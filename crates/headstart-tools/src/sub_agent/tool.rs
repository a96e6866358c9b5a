//! A call of a sub-agent: its effects and its run.

use std::{cell::RefCell, sync::Arc};

use headstart::{
    Agent, Effects,
    message::ToolSpec,
    session::{Run, Session},
    tool::{Tool, ToolContext, ToolError, ToolOutput},
};

use super::{
    Background, SubAgent,
    findings::{Forwarding, Listener},
    input::{self, Input},
    kept::Kept,
    report,
};

pub(super) struct SubAgentTool(pub(super) SubAgent);

impl SubAgentTool {
    fn agent(&self, cx: &ToolContext) -> Agent {
        self.0.agent.clone().unwrap_or_else(|| Agent::of(cx))
    }

    fn effects_of(&self, agent: Option<&Agent>) -> Effects {
        self.0.bound.clone().or_else(|| agent.map(Agent::max_effects)).unwrap_or(Effects::pure())
    }

    fn kept_name<'a>(&self, input: &'a Input) -> Option<&'a str> {
        input.name.as_deref().filter(|name| self.0.max_kept > 0 && !name.is_empty())
    }

    async fn run(&self, run: Run, input: &Input, cx: &ToolContext) -> Result<String, ToolError> {
        let forwarding = match (self.0.forwards_findings, self.in_background(input)) {
            (false, _) => Forwarding::Never,
            (true, false) => Forwarding::WithAnswer,
            (true, true) => Forwarding::AsNotices,
        };
        let listener = Arc::new(Listener::new(&self.0.name, cx, forwarding));
        let mut run = run.within(cx).context(listener.clone());
        if self.0.agent.is_none() {
            run = run.tools(cx.tools().iter().map(ToolSpec::name));
        }
        let ended = run.await;
        report::of(ended, &listener.held())
    }

    async fn run_kept(
        &self,
        name: &str,
        input: &Input,
        cx: &ToolContext,
    ) -> Result<String, ToolError> {
        let kept = Session::of(cx).state::<Kept>();
        let agent = self.agent(cx);
        let child = kept.get_or_add(&self.0.name, name, self.0.max_kept, || agent.session())?;
        let is_new = child.messages().is_empty();
        let answer = async {
            let prompt = match is_new {
                true => self.0.handover.prompt(&input.task, cx).await?,
                false => input.task.clone(),
            };
            self.run(child.send(prompt), input, cx).await
        };
        let answer = answer.await;
        if input.last == Some(true) || child.messages().is_empty() {
            kept.remove(&self.0.name, name);
        }
        // The model may believe that it is talking to one that a restart has ended.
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

    /// A recursive tool, and one that toolsets have tied into a ring, adds nothing to what the
    /// agent's other tools can do.
    fn max_effects(&self) -> Effects {
        thread_local!(static ASKED: RefCell<Vec<*const SubAgentTool>> = RefCell::default());
        struct Asked;
        impl Drop for Asked {
            fn drop(&mut self) {
                ASKED.with_borrow_mut(Vec::pop);
            }
        }
        if ASKED.with_borrow(|asked| asked.contains(&&raw const *self)) {
            return Effects::pure();
        }
        ASKED.with_borrow_mut(|asked| asked.push(self));
        let _asked = Asked;
        self.effects_of(self.0.agent.as_ref())
    }

    async fn classify(&self, input: &Input, cx: &ToolContext) -> Result<Effects, ToolError> {
        let (effects, kept) =
            (self.effects_of(Some(&self.agent(cx))), Kept::resource(&self.0.name));
        Ok(match self.kept_name(input) {
            // It makes room for another, so it is in order with them all.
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
        let answer = match self.kept_name(&input) {
            Some(name) => self.run_kept(name, &input, &cx).await,
            None => {
                let prompt = self.0.handover.prompt(&input.task, &cx).await?;
                self.run(self.agent(&cx).query(prompt), &input, &cx).await
            }
        };
        answer.map(Into::into)
    }
}
