//! Starts and closes all that a session needs.

use std::{
    path::Path,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use headstart::{
    Agent, AgentBuilder, Error,
    message::{Block, Message},
    policy::Hooks,
    session::Session,
    tool::Toolset,
};
use headstart_mcp::{Config, Mcp, McpBuilder};
use headstart_tools::{Skills, tool_search};
use tokio::{sync::OnceCell, time::timeout};

use crate::{
    agent,
    args::Options,
    console::{self, Approver},
    exit::Failure,
    report::Report,
    rules,
    session::{self, SessionStore},
    sign_in,
};

/// How long the MCP servers may take to start before the user is told what the wait is for.
const SLOW_START: Duration = Duration::from_millis(300);

const MCP_RESTARTED: &str = "[The MCP servers have been started anew. They have lost whatever the \
                             calls above left in their memory.]";

/// How long interrupted tools get to end. What is left is killed when the runtime ends.
const TO_CLOSE: Duration = Duration::from_secs(5);

/// A session that is ready for a prompt, and all that must be closed with it. Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct App {
    pub(crate) session: Session,
    pub(crate) skills: Skills,
    pub(crate) report: Report,
    /// The model, its server and the workspace, for a greeting.
    pub(crate) description: String,
    agent: Agent,
    mcp: Mcp,
    /// Whether the model has yet to hear that its earlier MCP calls went to other processes.
    owes_mcp_news: Arc<AtomicBool>,
    closed: Arc<OnceCell<()>>,
}

impl App {
    pub(crate) async fn start(options: &mut Options, approver: Approver) -> Result<Self, Failure> {
        let store = match options.session.clone() {
            Some(file) => Some(SessionStore::open(&file, options).await?),
            None => None,
        };
        // What is quick to check comes first, so that a mistake in it starts no server.
        let workspace = agent::workspace(options).map_err(Failure::misuse)?;
        let servers = servers(options, workspace.path()).map_err(Failure::misuse)?;
        let skills = skills(options).await.map_err(Failure::misuse)?;
        let workspace = skills.protect_in(workspace);
        let model = options.model.build().map_err(Failure::misuse)?;
        let shell = agent::shell(options, &workspace).await.map_err(Failure::misuse)?;
        let tools = agent::tools(options, &model, &workspace, shell).map_err(Failure::misuse)?;
        let report = Report::new(options)?;
        let server = options.model.server().map(|url| format!(" at {url}")).unwrap_or_default();
        let description = format!("{}{server} in {}", model.name(), workspace.path().display());
        let owes_mcp_news = Arc::<AtomicBool>::default();
        let agent = agent::lead(options, &model, workspace)
            .map_err(Failure::misuse)?
            .tools(tools)
            .tools(skills.tools())
            .hooks(skills.hooks())
            .hooks(mcp_news(owes_mcp_news.clone()));

        let mcp = start_servers(servers.oauth(sign_in::oauth(&approver))).await;
        mcp.failures().iter().for_each(|failure| console::warn(&failure.to_string()));
        mcp.warnings().iter().for_each(|warning| console::warn(warning));
        let listed = mcp.tools();
        let agent = agent
            .permissions(rules::permissions(options, &listed, approver))
            .hooks(rules::late_tool_guard(options, &listed));
        match open(agent, store, &mcp).await {
            Ok((agent, session)) => {
                let messages = session.messages();
                let mut calls = messages.iter().flat_map(Message::calls);
                owes_mcp_news.store(calls.any(|call| call.name.starts_with("mcp__")), Relaxed);
                Ok(Self {
                    session,
                    skills,
                    report,
                    description,
                    agent,
                    mcp,
                    owes_mcp_news,
                    closed: Arc::default(),
                })
            }
            Err(error) => {
                mcp.shutdown().await;
                Err(Failure::misuse(error))
            }
        }
    }

    /// Opens a connection to the model in the background. A failure shows at the next request.
    pub(crate) fn warm_up(&self) {
        let agent = self.agent.clone();
        tokio::spawn(async move { agent.warm_up().await });
    }

    /// Whether the next prompt will carry news that the model needs before it goes on.
    pub(crate) fn has_news(&self) -> bool {
        self.owes_mcp_news.load(Relaxed)
    }

    /// Refuses a prompt that begins with a `/name` that is no skill. `/a/b` and `/*` are no names.
    pub(crate) fn check_command(&self, prompt: &str) -> Result<(), String> {
        let word = prompt.split(char::is_whitespace).next().unwrap_or_default();
        let is_name = |name: &str| name.starts_with(char::is_alphabetic) && !name.contains('/');
        let is_skill = |name| self.skills.get(name).is_some_and(|it| it.is_user_invocable());
        match word.strip_prefix('/') {
            Some(name) if is_name(name) && !is_skill(name) => {
                Err(format!("There is no {word}. To send it as text, begin with a space."))
            }
            _ => Ok(()),
        }
    }

    /// Interrupts the work, stores what happened and ends every child process, once.
    pub(crate) async fn close(&self) {
        let close = || async {
            _ = timeout(TO_CLOSE, self.session.close()).await;
            self.mcp.shutdown().await;
        };
        self.closed.get_or_init(close).await;
    }
}

fn servers(options: &Options, workspace: &Path) -> Result<McpBuilder, Error> {
    let mut servers = Mcp::builder();
    for file in &options.mcp_config {
        let config = Config::load_in(file, workspace)?;
        config.warnings().iter().for_each(|warning| console::warn(warning));
        servers = servers.config(config);
    }
    Ok(servers)
}

async fn start_servers(servers: McpBuilder) -> Mcp {
    let mut starting = pin!(servers.start());
    if let Ok(mcp) = timeout(SLOW_START, &mut starting).await {
        return mcp;
    }
    console::inform("Waiting for the MCP servers to start.");
    starting.await
}

/// Adds [`MCP_RESTARTED`] to the next prompt, if it is owed.
fn mcp_news(is_owed: Arc<AtomicBool>) -> Hooks {
    Hooks::new().on_prompt(move |mut blocks, _| {
        if is_owed.swap(false, Relaxed) {
            blocks.push(Block::text(MCP_RESTARTED));
        }
        async { Ok(blocks) }
    })
}

async fn skills(options: &Options) -> Result<Skills, Error> {
    let mut skills = Skills::default();
    for folder in &options.skills {
        skills = skills.merge(Skills::load(folder).await?);
    }
    for problem in skills.problems() {
        console::warn(&format!("a skill is left out: {problem}"));
    }
    Ok(skills)
}

async fn open(
    agent: AgentBuilder,
    store: Option<SessionStore>,
    mcp: &Mcp,
) -> Result<(Agent, Session), Error> {
    let has_deferred = mcp.tools().iter().any(|tool| tool.spec().is_deferred());
    let agent = agent.tools(has_deferred.then(tool_search)).toolset(mcp.clone());
    let Some(store) = store else {
        let agent = agent.build()?;
        return Ok((agent.clone(), agent.session()));
    };
    let agent = agent.store(store).build()?;
    Ok((agent.clone(), agent.open(session::ID).await?))
}
