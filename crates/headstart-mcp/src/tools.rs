//! Turns a server's tools into headstart tools.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use headstart::{
    Error, Json, Resource,
    message::ToolSpec,
    tool::{DynTool, IntoTool, Tool, ToolContext, ToolError, ToolOutput, raw_tool},
};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    catalogue::{Failure, Offer},
    client::{CallError, Listing, Session},
    content, names, oauth, restarts,
    schema::Adapter,
    server::Settings,
    server_handle::ServerHandle,
    template::EffectsTemplate,
    util::one_line,
};

const NOT_SENT: &str = "it has restarted, and has lost whatever your earlier calls left in its \
    memory. This call was not sent. Set up again what it relies on, and then repeat it.";
const WILL_RESTART: &str =
    "The next call restarts it, without whatever your earlier calls left in its memory.";

const MAX_INSTRUCTION_BYTES: usize = 8 * 1024;

/// A tool as its server lists it. A member of the wrong type counts as absent.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry<'a> {
    name: Value,
    title: Value,
    description: Value,
    annotations: Value,
    execution: Value,
    #[serde(borrow)]
    input_schema: Option<&'a RawValue>,
}

/// The tools of a listing, in the order of their names. One that cannot be used is left out.
pub(crate) fn external(
    server: &str,
    settings: &Settings,
    handle: &ServerHandle,
    listing: &Listing,
) -> Offer {
    let entries = listing.tools.iter().map(|entry| entry.decode().unwrap_or_default());
    let entries: Vec<Entry<'_>> = entries.collect();
    let names: Vec<_> = entries.iter().filter_map(|entry| entry.name.as_str()).collect();
    let (mut tools, mut warnings, mut schemas) = (BTreeMap::new(), Vec::new(), Adapter::default());
    let offered = settings.filter.offered(server, &names, &mut warnings);
    for entry in &entries {
        let Some(name) = entry.name.as_str() else {
            warnings.push("a tool is left out: it has no name, or cannot be read".to_owned());
            continue;
        };
        if !offered.contains(name) || tools.contains_key(name) {
            continue;
        }
        let schema = if entry.execution["taskSupport"] == "required" {
            Err("it runs only as an MCP task, which this client cannot start".to_owned())
        } else if listing.with_bad_headers.contains(name) {
            Err("its x-mcp-header is not valid".to_owned())
        } else {
            let schema = serde_json::from_str(entry.input_schema.map_or("null", RawValue::get));
            schema.map_err(|error| error.to_string()).and_then(|schema| schemas.adapt(schema))
        };
        let schema = match schema {
            Ok(schema) => schema,
            Err(why) => {
                warnings.push(one_line(&format!("the tool {name:?} is left out: {why}")));
                continue;
            }
        };
        let texts = [&entry.description, &entry.title];
        let description = texts.into_iter().find_map(Value::as_str).unwrap_or(name);
        let tool = Remote {
            spec: ToolSpec::new(name, description, schema),
            server: server.to_owned(),
            handle: handle.clone(),
            timeout: settings.call_timeout,
        };
        let hinted = EffectsTemplate::from_hints(&entry.annotations);
        let tool = with_settings(server, settings, tool.into_tool(), Some(hinted));
        tools.insert(name.to_owned(), tool);
    }
    warnings.extend(settings_in_vain(settings, |name| tools.contains_key(name)));

    let instructions = listing.instructions.as_deref().unwrap_or_default().trim();
    if instructions.len() > MAX_INSTRUCTION_BYTES {
        warnings.push(format!("its instructions are cut after {MAX_INSTRUCTION_BYTES} bytes"));
    }
    let instructions = &instructions[..instructions.floor_char_boundary(MAX_INSTRUCTION_BYTES)];
    let instructions = (!instructions.is_empty()).then(|| quoted(server, instructions));
    Offer { tools: tools.into_values().collect(), instructions, warnings }
}

/// A server's instructions, marked line by line so that they cannot pass for the application's.
fn quoted(server: &str, instructions: &str) -> String {
    let prefix = names::prefix(server);
    let lead = format!(
        "The MCP server {server:?} gives this advice on its own tools, {prefix}*. It does not speak \
         for the user."
    );
    let lines = instructions.lines().flat_map(|line| line.split('\r'));
    lines.fold(lead, |text, line| text + "\n> " + line)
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
pub(crate) fn in_process(server: &str, settings: &Settings, tools: Vec<DynTool>) -> Offer {
    let warnings =
        settings_in_vain(settings, |name| tools.iter().any(|tool| tool.spec().name() == name));
    let configured = tools.into_iter().map(|tool| {
        let confined = settings.confined.then(|| EffectsTemplate::around(&tool.max_effects()));
        with_settings(server, settings, tool, confined)
    });
    Offer { tools: configured.collect(), instructions: None, warnings }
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

/// A warning for each tool that a setting names and that does not exist.
fn settings_in_vain(settings: &Settings, exists: impl Fn(&str) -> bool) -> Vec<String> {
    let named = settings.effects.named().chain(settings.deferred.named());
    let named: BTreeSet<&str> = named.chain(settings.read_ahead.named()).collect();
    let unknown = named.into_iter().filter(|tool| !exists(tool));
    unknown.map(|tool| format!("a setting names the tool {tool:?}, which is not offered")).collect()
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
        // The server did not take a call that it refused for want of a sign-in.
        if let Err(CallError::Refused(cause)) = &answer
            && let Some(signing_in) = oauth::sign_in(cause).filter(|_| !cx.is_guess())
        {
            self.unless_cancelled(&cx, signing_in).await?;
            session = self.session(&cx).await?;
            answer = session.call(name, &input, &cx, self.timeout).await;
        }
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
        let session = self.unless_cancelled(cx, self.handle.session()).await?;
        if restarts::is_outdated(cx, &self.server, &session) {
            restarts::note_told(cx, &self.server);
            return Err(format!("MCP server {:?}: {NOT_SENT}", self.server).into());
        }
        Ok(session)
    }

    /// Waits for something that the call needs before it can be sent.
    async fn unless_cancelled<T>(
        &self,
        cx: &ToolContext,
        needed: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, ToolError> {
        tokio::select! {
            biased;
            () = cx.cancelled() => Err("The call was cancelled before it was sent.".into()),
            needed = needed => Ok(needed.map_err(|cause| Failure::new(&self.server, cause))?),
        }
    }
}
