//! Turns a server's tools into headstart tools.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use headstart::{
    Json, Resource,
    message::ToolSpec,
    tool::{DynTool, IntoTool, Tool, ToolContext, ToolError, ToolOutput, raw_tool},
};
use serde_json::{Value, json};

use crate::{
    catalogue::Failure,
    client::{CallError, Session},
    content, names, restarts, schema,
    server::Settings,
    server_handle::ServerHandle,
    template::EffectsTemplate,
};

const NOT_SENT: &str = "it has restarted, and has lost whatever your earlier calls left in its \
    memory. This call was not sent. Set up again what it relies on, and then repeat it.";
const WILL_RESTART: &str =
    "The next call restarts it, without whatever your earlier calls left in its memory.";

/// The tools of a listing, in the order of their names. One that cannot be used is left out.
pub(crate) fn external(
    server: &str,
    settings: &Settings,
    handle: &ServerHandle,
    listed: &[Value],
) -> Vec<DynTool> {
    let names: Vec<_> = listed.iter().filter_map(|entry| entry["name"].as_str()).collect();
    let offered = settings.filter.offered(server, &names);
    let mut tools = BTreeMap::new();
    for entry in listed {
        let Some(name) = entry["name"].as_str() else {
            tracing::warn!(server, "a tool with no name was left out");
            continue;
        };
        if !offered.contains(name) {
            continue;
        }
        let schema = match schema::adapt(&entry["inputSchema"]) {
            Ok(schema) => schema,
            Err(why) => {
                tracing::warn!(server, tool = name, why, "a tool was left out");
                continue;
            }
        };
        let texts = [&entry["description"], &entry["title"]];
        let description = texts.into_iter().find_map(Value::as_str).unwrap_or(name);
        let tool = Remote {
            spec: ToolSpec::new(name, description, schema),
            server: server.to_owned(),
            handle: handle.clone(),
            timeout: settings.call_timeout,
        };
        let hinted = EffectsTemplate::from_hints(&entry["annotations"]);
        let tool = with_settings(server, settings, tool.into_tool(), Some(hinted));
        tools.entry(name).or_insert(tool);
    }
    warn_of_unknown_tools(server, settings, |name| tools.contains_key(name));
    tools.into_values().collect()
}

/// Stands in for the tools of a server that did not start, so that the model knows what it lacks.
/// The cause is for the application alone, since a program's last words can hold a secret.
pub(crate) fn unavailable(server: &str) -> DynTool {
    let news = format!(
        "The MCP server {server:?} did not start, so its tools are missing. If the task needs them, \
         tell the user. Calling this tool does nothing."
    );
    let name = names::qualify(server, "unavailable");
    let schema = json!({"type": "object", "properties": {}});
    let fail = |news: String| async move { Err::<(), _>(ToolError::new(news)) };
    raw_tool(name, news.clone(), schema, move |_, _| fail(news.clone())).pure()
}

/// The application's own tools, in the order that it gave them.
pub(crate) fn in_process(server: &str, settings: &Settings, tools: Vec<DynTool>) -> Vec<DynTool> {
    warn_of_unknown_tools(server, settings, |name| {
        tools.iter().any(|tool| tool.spec().name() == name)
    });
    let configured = tools.into_iter().map(|tool| {
        let confined = settings.confined.then(|| EffectsTemplate::around(&tool.max_effects()));
        with_settings(server, settings, tool, confined)
    });
    configured.collect()
}

/// Gives a tool its full name, and whatever else the server's settings declare.
fn with_settings(
    server: &str,
    settings: &Settings,
    tool: DynTool,
    default: Option<EffectsTemplate>,
) -> DynTool {
    let name = tool.spec().name().to_owned();
    let deferred = settings.deferred.get(&name).copied().unwrap_or(tool.spec().is_deferred());
    let mut tool =
        tool.map_spec(|spec| spec.with_name(names::qualify(server, &name)).with_deferred(deferred));
    if let Some(&max_age) = settings.read_ahead.get(&name) {
        tool = tool.read_ahead(max_age);
    }
    let Some(template) = settings.effects.get(&name).cloned().or(default) else { return tool };
    let root =
        if settings.confined { Resource::new("mcp").child(server) } else { Resource::everything() };
    let ceiling = template.resolve(&root, &Value::Null);
    if template.has_arguments() {
        let classify = move |input: &Value| template.resolve(&root, input);
        tool.with_input().effects(classify).at_most(ceiling).with_input::<Json>()
    } else {
        tool.fixed_effects(ceiling)
    }
}

fn warn_of_unknown_tools(server: &str, settings: &Settings, exists: impl Fn(&str) -> bool) {
    let named = settings.effects.named().chain(settings.deferred.named());
    let named = named.chain(settings.read_ahead.named());
    for tool in named.filter(|tool| !exists(tool)) {
        tracing::warn!(server, tool, "a setting names a tool that the server does not offer");
    }
}

/// A tool of an external server, under the server's own name for it.
struct Remote {
    spec: ToolSpec,
    server: String,
    handle: ServerHandle,
    timeout: Duration,
}

impl Tool for Remote {
    type Input = Json;

    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn is_trusted(&self) -> bool {
        false
    }

    async fn call(&self, input: Json, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        let (name, server) = (self.spec.name(), &self.server);
        let mut session = self.session(&cx).await?;
        let mut answer = session.call(name, &input, &cx, self.timeout).await;
        // A session that has ended did not take the call, so a new one may.
        if matches!(answer, Err(CallError::Refused(_))) && session.is_lost() {
            session = self.session(&cx).await?;
            answer = session.call(name, &input, &cx, self.timeout).await;
        }
        let named = |cause| Failure::new(server, cause);
        match answer {
            Ok(result) => {
                restarts::note_used(&cx, server, &session);
                content::output(&result)
            }
            Err(CallError::Refused(cause)) => Err(ToolError::new(named(cause))),
            Err(CallError::Unanswered(cause)) if session.is_lost() && session.keeps_state() => {
                restarts::note_told(&cx, server);
                Err(ToolError::uncertain(format!("{}\n{WILL_RESTART}", named(cause))))
            }
            Err(CallError::Unanswered(cause)) => {
                restarts::note_used(&cx, server, &session);
                Err(ToolError::uncertain(named(cause)))
            }
        }
    }
}

impl Remote {
    /// The live session, unless the call was written for an earlier one.
    async fn session(&self, cx: &ToolContext) -> Result<Arc<Session>, ToolError> {
        let session = tokio::select! {
            biased;
            () = cx.cancelled() => return Err("The call was cancelled before it was sent.".into()),
            session = self.handle.session() => session,
        };
        let session = session.map_err(|cause| Failure::new(&self.server, cause))?;
        if restarts::is_outdated(cx, &self.server, &session) {
            restarts::note_told(cx, &self.server);
            return Err(format!("MCP server {:?}: {NOT_SENT}", self.server).into());
        }
        Ok(session)
    }
}
