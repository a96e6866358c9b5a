//! Builds the agent that the flags describe.

use std::{sync::Arc, time::Duration};

use headstart::{
    Agent, AgentBuilder, Error, ErrorKind,
    model::{Anthropic, Hermes, Model, OpenAi},
    policy::Permissions,
    session::Session,
    store::FileStore,
    tool::Toolset,
};
use headstart_mcp::{Config, Mcp, McpBuilder};
use headstart_tools::{
    Bash, Skills, SubAgent, Workspace, bash, edit_file, glob, grep, read_file, task_tools,
    tool_search, write_file,
};
use tokio::time::timeout;

use crate::{
    args::{Options, Provider},
    console::{self, Approver},
    exit::Failure,
    report::Report,
};

const DEFAULT_MODEL: &str = "claude-sonnet-5-6";
/// How long interrupted tools get to end. What is left is killed when the runtime ends.
const TO_CLOSE: Duration = Duration::from_secs(5);

const SYSTEM: &str = "\
You are a coding agent. Look before you change anything, keep changes small, and check your work. \
Put all the calls that you can into one reply, the slowest first: each starts as soon as you have \
written it, and calls that touch the same thing run in your order. If a call is denied, do not \
look for another way to do the same. Your answer is shown in a terminal, so keep it short and plain.";

const READER_SYSTEM: &str = "\
You answer one question about a workspace, which you can read but not change. Put all the calls \
that you can into one reply. Answer briefly, with paths and line numbers.";

const TASK: &str = "\
Hand a question about the workspace to a sub-agent that can read and search but change nothing. \
Use it for a search whose details you do not need. Several work side by side.";

/// A session that is ready for a prompt, and all that must be closed with it. Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct App {
    pub(crate) session: Session,
    pub(crate) skills: Skills,
    pub(crate) report: Report,
    /// The model and the workspace, for a greeting.
    pub(crate) description: String,
    mcp: Mcp,
}

impl App {
    pub(crate) async fn start(options: &Options, approver: Approver) -> Result<Self, Failure> {
        // What is quick to check comes first, so that a mistake in it starts no server.
        let workspace = Workspace::new(&options.cwd).map_err(Failure::misuse)?;
        let servers = servers(options).map_err(Failure::misuse)?;
        let skills = skills(options).await.map_err(Failure::misuse)?;
        let model = model(options).map_err(Failure::misuse)?;
        let report = Report::new(options)?;
        let description = format!("{} in {}", model.name(), workspace.path().display());
        let agent = coding_agent(options, model, workspace)
            .map_err(Failure::misuse)?
            .tools(skills.tools())
            .hooks(skills.hooks())
            .permissions(permissions(options, approver));

        let mcp = servers.start().await;
        mcp.failures().iter().for_each(|failure| console::warn(&failure.to_string()));
        match open(options, agent, &mcp).await {
            Ok(session) => Ok(Self { session, skills, report, description, mcp }),
            Err(error) => {
                mcp.shutdown().await;
                Err(Failure::misuse(error))
            }
        }
    }

    /// Interrupts the work, stores what happened and ends every child process.
    pub(crate) async fn close(&self) {
        _ = timeout(TO_CLOSE, self.session.close()).await;
        self.mcp.shutdown().await;
    }
}

fn model(options: &Options) -> Result<Arc<dyn Model>, Error> {
    let (name, url) = (options.model.as_deref(), options.base_url.iter());
    let chat = || {
        let unnamed = || Error::new(ErrorKind::Config, "this provider needs --model NAME");
        url.clone()
            .fold(OpenAi::builder(name.ok_or_else(unnamed)?), |it, url| it.base_url(url))
            .build()
    };
    Ok(match options.provider {
        Provider::Anthropic => {
            let builder = Anthropic::builder(name.unwrap_or(DEFAULT_MODEL));
            Arc::new(url.fold(builder, |it, url| it.base_url(url)).build()?)
        }
        Provider::Openai => Arc::new(chat()?),
        Provider::Hermes => Arc::new(Hermes::new(chat()?)),
    })
}

fn coding_agent(
    options: &Options,
    model: Arc<dyn Model>,
    workspace: Workspace,
) -> Result<AgentBuilder, Error> {
    let briefed = |role| format!("{role}\n\nThe workspace is {}.", workspace.path().display());
    let agent = |system: String| {
        let agent = Agent::builder(model.clone()).system(system);
        agent.dispatch(options.dispatch).max_rounds(options.max_rounds)
    };
    let reader = agent(briefed(READER_SYSTEM)).tools([read_file(), glob(), grep(), bash()]);
    Ok(agent(options.system.clone().unwrap_or_else(|| briefed(SYSTEM)))
        .tools([read_file(), write_file(), edit_file(), glob(), grep()])
        .tool(Bash::new().background(true))
        .tool(SubAgent::new("task", TASK, reader.name("task").build()?).read_only())
        .tools(task_tools())
        .context(workspace))
}

fn permissions(options: &Options, approver: Approver) -> Permissions {
    let permissions = Permissions::new(options.permission_mode);
    let permissions = options.allow.iter().cloned().fold(permissions, Permissions::allow);
    let permissions = options.deny.iter().cloned().fold(permissions, Permissions::deny);
    permissions.approver(move |approval| approver.clone().ask(approval))
}

fn servers(options: &Options) -> Result<McpBuilder, Error> {
    let mut files = options.mcp_config.iter();
    files.try_fold(Mcp::builder(), |servers, file| Ok(servers.config(Config::load(file)?)))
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

async fn open(options: &Options, agent: AgentBuilder, mcp: &Mcp) -> Result<Session, Error> {
    let has_deferred = mcp.tools().iter().any(|tool| tool.spec().is_deferred());
    let agent = agent.tools(has_deferred.then(tool_search)).toolset(mcp.clone());
    match &options.session {
        // The file holds one session, whatever its id.
        Some(file) => agent.store(FileStore::single(file)).build()?.open("main").await,
        None => Ok(agent.build()?.session()),
    }
}
