//! How to reach one server, and what the application says about it.

use std::{collections::BTreeMap, ffi::OsString, fmt, path::PathBuf, sync::Arc, time::Duration};

use headstart::{
    Error, ErrorKind,
    tool::{DynTool, IntoTool},
};

#[cfg(feature = "oauth")]
use crate::oauth::{OAuth, OAuthClient};
use crate::{oauth::Authorizer, template::EffectsTemplate, tool_filter::ToolFilter};

/// One MCP server: a program, a URL, or a group of the application's own tools.
///
/// A setting that does not fit the kind of server, such as a header for a program, is a
/// [failure](crate::Mcp::failures) when it starts. `Debug` leaves out whatever may hold a secret.
///
/// ```
/// use std::time::Duration;
///
/// use headstart_mcp::{EffectsTemplate, Server};
///
/// let browser = Server::command("chrome-devtools-mcp")
///     .args(["--headless", "--isolated"])
///     .confined()
///     .effects("select_page", EffectsTemplate::everything())
///     .call_timeout(Duration::from_secs(60));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Server {
    pub(crate) source: Source,
    pub(crate) settings: Settings,
    /// A setting that does not fit this kind of server. Starting the server reports it.
    mistake: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    External(Address),
    InProcess(Vec<DynTool>),
}

#[derive(Clone, Debug)]
pub(crate) enum Address {
    Program(Program),
    Http(Endpoint),
}

#[derive(Clone, Default)]
pub(crate) struct Program {
    pub(crate) path: OsString,
    pub(crate) args: Vec<OsString>,
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) dir: Option<PathBuf>,
}

#[derive(Clone, Default)]
pub(crate) struct Endpoint {
    pub(crate) url: String,
    pub(crate) headers: BTreeMap<String, String>,
    #[cfg(feature = "oauth")]
    oauth_client: Option<Box<OAuthClient>>,
    #[cfg(feature = "oauth")]
    pub(crate) declines_oauth: bool,
    /// Set when the server starts, so that two users who start the same `Server` share nothing.
    pub(crate) authorizer: Option<Arc<Authorizer>>,
}

impl Endpoint {
    /// Whether the application has said itself who sends the requests.
    pub(crate) fn has_credentials(&self) -> bool {
        let has_user = reqwest::Url::parse(&self.url).is_ok_and(|url| !url.username().is_empty());
        has_user || self.headers.contains_key("authorization")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) confined: bool,
    pub(crate) filter: ToolFilter,
    pub(crate) deferred: PerTool<bool>,
    pub(crate) effects: PerTool<EffectsTemplate>,
    pub(crate) read_ahead: PerTool<Duration>,
    pub(crate) startup_timeout: Duration,
    pub(crate) call_timeout: Duration,
}

/// A setting by the server's own name for a tool. `*` stands for every tool that is not named.
#[derive(Clone, Debug)]
pub(crate) struct PerTool<T>(BTreeMap<String, T>);

impl<T> PerTool<T> {
    pub(crate) fn get(&self, tool: &str) -> Option<&T> {
        self.0.get(tool).or_else(|| self.0.get("*"))
    }

    pub(crate) fn named(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|&tool| tool != "*")
    }
}

impl Server {
    /// A program that speaks MCP on its standard input and output. No shell is involved.
    ///
    /// It inherits only a short list of environment variables, such as `PATH` and `HOME`, so it
    /// does not see the model's API key. Pass others with [`env`](Self::env).
    ///
    /// The list also has the variables for the user, the locale, the display, temporary folders and
    /// certificates, but no proxy setting. The program's standard error goes to the log, at the
    /// debug level.
    pub fn command(program: impl Into<OsString>) -> Self {
        let program = Program { path: program.into(), ..Program::default() };
        Self::new(Source::External(Address::Program(program)))
    }

    /// A server that speaks streamable HTTP.
    ///
    /// Connecting may take 10 s. Up to 5 redirects are followed, and only 307 and 308 within one
    /// origin. Up to 64 requests can await the start of their answers, and further ones wait their
    /// turn.
    ///
    /// A broken stream of events is resumed, with 4 tries over about 1.5 s. If those fail, a call
    /// on that stream has lost its answer, and a session's notifications are missed until there is
    /// a new session.
    ///
    /// A call that is sent just as the server closes an idle connection would lose its answer. So
    /// idle connections are closed first, after 50 s with TLS and 4 s without.
    ///
    /// A server has forgotten the session if it answers 404, or says so with 400, 401 or 410 and no
    /// request id. It has not accepted the call, so the call is sent in a new session.
    pub fn http(url: impl Into<String>) -> Self {
        let endpoint = Endpoint { url: url.into(), ..Endpoint::default() };
        Self::new(Source::External(Address::Http(endpoint)))
    }

    /// The application's own tools under a server's name, with no transport in between.
    ///
    /// They keep their effects, their context and their trust, and rules such as `mcp__shop__*`
    /// apply to them. The timeouts do not: use a layer, as for any other tool of your own.
    ///
    /// ```
    /// use headstart::{Json, tool::{Toolset, raw_tool}};
    /// use headstart_mcp::{Mcp, Server};
    /// use serde_json::json;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let hours = raw_tool("hours", "Opening hours.", json!({"type": "object"}), |_: Json, _| async {
    ///     Ok("9 to 5")
    /// });
    /// let mcp = Mcp::builder().server("shop", Server::in_process([hours.pure()])).start().await;
    /// assert_eq!(mcp.tools()[0].spec().name(), "mcp__shop__hours");
    /// # }
    /// ```
    pub fn in_process(tools: impl IntoIterator<Item = impl IntoTool>) -> Self {
        Self::new(Source::InProcess(tools.into_iter().map(IntoTool::into_tool).collect()))
    }

    /// Adds a tool to an in-process server.
    pub fn tool(mut self, tool: impl IntoTool) -> Self {
        match &mut self.source {
            Source::InProcess(tools) => tools.push(tool.into_tool()),
            Source::External(_) => self.mistake = Some("`tool` is for an in-process server"),
        }
        self
    }

    /// Adds an argument for the program.
    pub fn arg(self, arg: impl Into<OsString>) -> Self {
        self.args([arg])
    }

    /// Adds arguments for the program.
    pub fn args(self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.program(|program| program.args.extend(args.into_iter().map(Into::into)))
    }

    /// Sets an environment variable for the program.
    pub fn env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.program(|program| drop(program.env.insert(name.into(), value.into())))
    }

    /// Sets the program's working directory.
    pub fn current_dir(self, dir: impl Into<PathBuf>) -> Self {
        self.program(|program| program.dir = Some(dir.into()))
    }

    /// Sets a header for every HTTP request, such as `Authorization`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        match &mut self.source {
            Source::External(Address::Http(endpoint)) => {
                endpoint.headers.insert(name.into().to_ascii_lowercase(), value.into());
            }
            _ => self.mistake = Some("headers are for a server with a URL"),
        }
        self
    }

    /// Says who the application is when it [signs in](crate::McpBuilder::oauth) to this server.
    #[cfg(feature = "oauth")]
    pub fn oauth_client(mut self, client: OAuthClient) -> Self {
        match &mut self.source {
            Source::External(Address::Http(endpoint)) => {
                endpoint.oauth_client = Some(client.into())
            }
            _ => self.mistake = Some("OAuth is for a server with a URL"),
        }
        self
    }

    /// Declares what a tool touches, in place of what its annotations say. `tool` is the server's
    /// own name for it, or `*` for all that are not named.
    ///
    /// | annotation | effects, unless declared here |
    /// |---|---|
    /// | `readOnlyHint: true` | reads everything |
    /// | `destructiveHint: false` | writes everything |
    /// | neither | writes everything, irreversibly |
    pub fn effects(mut self, tool: impl Into<String>, template: EffectsTemplate) -> Self {
        self.settings.effects.0.insert(tool.into(), template);
        self
    }

    /// Declares that the server shares no state with other tools, so that its calls overlap theirs.
    ///
    /// "Everything" becomes the resource `mcp/{server}`, and each [`EffectsTemplate`] lies below that.
    pub fn confined(mut self) -> Self {
        self.settings.confined = true;
        self
    }

    /// Keeps the server's tools out of the prompt until a search finds them.
    pub fn deferred(self) -> Self {
        self.defer_tool("*", true)
    }

    /// Sets whether one tool is [deferred](Self::deferred), whatever the rest are.
    pub fn defer_tool(mut self, tool: impl Into<String>, deferred: bool) -> Self {
        self.settings.deferred.0.insert(tool.into(), deferred);
        self
    }

    /// Lets one tool's reads be [made ahead](headstart::tool::DynTool::read_ahead), at most `max_age`
    /// before the model asks. `tool` is the server's own name for it, or `*` for all of its tools.
    pub fn read_ahead(mut self, tool: impl Into<String>, max_age: Duration) -> Self {
        self.settings.read_ahead.0.insert(tool.into(), max_age);
        self
    }

    /// Sets how long the server has to start and list its tools. The default is 30 seconds.
    pub fn startup_timeout(mut self, timeout: Duration) -> Self {
        self.settings.startup_timeout = timeout;
        self
    }

    /// Sets how long the server has to answer a call. The default is 5 minutes.
    ///
    /// Progress does not extend that time. A call that times out, is interrupted or is dropped is
    /// cancelled at the server, which does not confirm that it has stopped.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.settings.call_timeout = timeout;
        self
    }

    /// Lets the server, which is named `name`, sign in if it has a URL and no credentials.
    #[cfg(feature = "oauth")]
    pub(crate) fn with_oauth(mut self, name: &str, oauth: Option<&OAuth>) -> Self {
        let Source::External(Address::Http(endpoint)) = &mut self.source else { return self };
        let client = endpoint.oauth_client.take();
        if endpoint.has_credentials() || endpoint.declines_oauth {
            if client.is_some() {
                self.mistake = Some("it has both an Authorization header and OAuth; keep one");
            }
        } else if let Some(oauth) = oauth.cloned().or_else(|| client.as_ref().map(|_| OAuth::new()))
            // A URL that is not valid is reported when the server starts.
            && let Ok(url) = crate::client::parse_url(&endpoint.url)
        {
            endpoint.authorizer =
                Some(Authorizer::new(name, url, oauth, *client.unwrap_or_default()));
        }
        self
    }

    /// The server, unless one of its settings does not fit its kind.
    pub(crate) fn checked(self) -> Result<Self, Error> {
        match self.mistake {
            Some(why) => Err(Error::new(ErrorKind::Config, why)),
            None => Ok(self),
        }
    }

    fn new(source: Source) -> Self {
        let settings = Settings {
            confined: false,
            filter: ToolFilter::default(),
            deferred: PerTool(BTreeMap::new()),
            effects: PerTool(BTreeMap::new()),
            read_ahead: PerTool(BTreeMap::new()),
            startup_timeout: Duration::from_secs(30),
            call_timeout: Duration::from_secs(300),
        };
        Self { source, settings, mistake: None }
    }

    fn program(mut self, change: impl FnOnce(&mut Program)) -> Self {
        match &mut self.source {
            Source::External(Address::Program(program)) => change(program),
            _ => self.mistake = Some("arguments, variables and a directory are for a command"),
        }
        self
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("path", &self.path)
            .field("env", &self.env.keys())
            .field("dir", &self.dir)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = reqwest::Url::parse(&self.url).map(|url| url.origin().ascii_serialization());
        f.debug_struct("Endpoint")
            .field("origin", &origin.ok())
            .field("headers", &self.headers.keys())
            .finish_non_exhaustive()
    }
}
