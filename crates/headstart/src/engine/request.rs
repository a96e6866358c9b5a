//! What goes into a request.

use std::sync::Arc;

use serde_json::json;

use super::Engine;
use crate::{
    error::{Error, ErrorKind},
    event::{EventKind, Stop},
    history::Entry,
    model::{Request, ToolChoice},
    tool::Registry,
};

impl Engine<'_> {
    /// Moves the inbox into the history, unless the provider is in the middle of a turn.
    pub(super) async fn deliver(&self) -> Result<(), Error> {
        if self.journal().read(|history| history.deliverable().next().is_none()) {
            return Ok(());
        }
        let (tell, told) = tokio::sync::oneshot::channel::<Vec<String>>();
        let delivery = self.journal().record(|history| {
            _ = tell.send(history.deliverable().filter_map(|item| item.source.clone()).collect());
            Ok(vec![Entry::Delivered {}])
        });
        delivery.await?;
        for source in told.await.unwrap_or_default() {
            self.emit(|| EventKind::NoticeDelivered { source });
        }
        Ok(())
    }

    /// The tools of the next round.
    pub(super) async fn tools(&mut self) -> Arc<Registry> {
        let all = self.agent.tools.registry().await;
        match &self.options.tools {
            Some(names) => self.tool_filters.only(all, names),
            None => all,
        }
    }

    pub(super) async fn check_options(&mut self) -> Result<(), Error> {
        let tools = self.tools().await;
        if !self.options.tools_are_checked {
            let mut unknown: Vec<&String> = self.options.tools.iter().flatten().collect();
            unknown.retain(|name| tools.get(name).is_none());
            // The choice holds across a hand-off, so it may name a tool of any agent of the team.
            for agent in self.session.agent.team() {
                if !unknown.is_empty() {
                    let theirs = agent.tools.registry().await;
                    unknown.retain(|name| theirs.get(name).is_none());
                }
            }
            if let Some(name) = unknown.first() {
                return Err(Error::new(ErrorKind::Config, format!("no tool is named {name:?}")));
            }
        }
        let message = match &self.options.tool_choice {
            ToolChoice::Tool(name) if tools.get(name).is_none() => {
                format!("the tool choice names {name:?}, which is not among the tools")
            }
            ToolChoice::Any if tools.catalogue().is_empty() => {
                "the tool choice demands a call, but there are no tools".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Config, message))
    }

    /// The next request, and the tools that its reply may call.
    pub(super) async fn request(
        &mut self,
        tools: Arc<Registry>,
    ) -> Result<(Request, Arc<Registry>), Error> {
        let options = &self.options;
        let tool_choice = match &options.tool_choice {
            // Forcing a call in every round would leave the model no way to answer.
            ToolChoice::Any | ToolChoice::Tool(_) if self.rounds > 0 => ToolChoice::Auto,
            choice => choice.clone(),
        };
        let (messages, mut loaded) =
            self.journal().read(|history| (history.messages.clone(), history.loaded.clone()));
        if let ToolChoice::Tool(name) = &options.tool_choice
            && !loaded.contains(name)
        {
            loaded.insert(0, name.clone());
        }
        let offered = tools.offer(self.model().searches_tools(), &loaded);
        let mut request = Request::default();
        request.system = self.system();
        request.messages = messages;
        request.tools = offered.clone();
        request.tool_choice = tool_choice;
        request.single_call = options.single_call;
        request.max_tokens = options.max_tokens;
        request.output_schema = options.answer.as_ref().map(|answer| answer.schema.clone());
        for hook in &self.agent.policy.hooks.request {
            request = hook.run((request, self.cx.clone())).await?;
        }
        let tools = self.tool_filters.without_removed(tools, &offered, &request.tools);
        self.summarise_if_due(&request);
        Ok((request, tools))
    }
}

/// A prompt, as OpenTelemetry's GenAI conventions write it.
pub(super) fn traced_prompt(text: &str) -> String {
    json!([{"role": "user", "parts": [{"type": "text", "content": text}]}]).to_string()
}

/// An answer, as OpenTelemetry's GenAI conventions write it. They require a reason for its end.
pub(super) fn traced_answer(text: &str, ended: &Result<Stop, Error>) -> String {
    let reason = match ended {
        Ok(Stop::MaxTokens | Stop::MaxRounds | Stop::Budget) => "length",
        Ok(Stop::Refusal) => "content_filter",
        Ok(Stop::Suspended) => "tool_call",
        Ok(_) => "stop",
        Err(_) => "error",
    };
    let parts = json!([{"type": "text", "content": text}]);
    json!([{"role": "assistant", "parts": parts, "finish_reason": reason}]).to_string()
}
