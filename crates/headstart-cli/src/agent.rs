//! The coding agent that the flags describe: its workspace and its own tools.

use std::{path, sync::Arc};

use headstart::{
    Agent, AgentBuilder, Compaction, Error, LoopGuard,
    message::ToolCall,
    model::Model,
    read_ahead::{Learner, ReadAhead},
    tool::{DynTool, IntoTool},
};
use headstart_tools::{
    Bash, Sandbox, SubAgent, Workspace, edit_file, glob, grep, read_file, task_tools, write_file,
};

use crate::{args::Options, prompt, session};

/// Running one command a few times over is ordinary work, as when a test may be flaky.
const LOOP_REPEATS: usize = 8;

const TASK: &str = "\
Hand a question about the workspace to a sub-agent that can read and search but change nothing. \
Use it for a search whose details you do not need. Several work side by side.";

/// The workspace. The files that say which programs and calls to run on the next start are
/// protected in it, and searches leave out the program's records of the conversation. Stored
/// chats and sign-in tokens count as credentials.
pub(crate) fn workspace(options: &Options) -> Result<Workspace, Error> {
    // Making a path absolute fails only if it is empty, which is reported when the file is opened.
    let sessions = [options.session.clone(), session::chats()].into_iter().flatten();
    let protected = sessions.clone().chain(options.mcp_config.clone()).flat_map(path::absolute);
    let traces = [options.record.clone(), options.trace.clone()].into_iter().flatten();
    let ignored = sessions.chain(traces).flat_map(path::absolute);
    let workspace = protected.fold(Workspace::new(options.workspace())?, Workspace::protect);
    let workspace = session::state().into_iter().fold(workspace, Workspace::hide);
    Ok(ignored.fold(workspace, Workspace::ignore))
}

/// The shell, in a sandbox that is known to work if `--sandbox` asks for one.
pub(crate) async fn shell(options: &Options, workspace: &Workspace) -> Result<Bash, Error> {
    let shell = options.pass_env.iter().fold(Bash::new(), Bash::pass_env);
    let shell = options.model.api_key_env.iter().fold(shell, Bash::withhold);
    if !options.sandbox {
        return Ok(shell);
    }
    let mut sandbox = Sandbox::new();
    for path in &options.sandbox_write {
        sandbox = sandbox.writable(path)?;
    }
    sandbox.check(workspace).await?;
    Ok(shell.sandbox(sandbox))
}

/// The tools that the agent has whatever the flags.
pub(crate) fn tools(
    options: &Options,
    model: &Arc<dyn Model>,
    workspace: &Workspace,
    shell: Bash,
) -> Result<Vec<DynTool>, Error> {
    let reader = base(options, model).name("task").system(prompt::reader(workspace.path()));
    let reader = reader.tools([read_file(), glob(), grep(), shell.clone().into_tool()]).build()?;
    let mut tools = vec![read_file(), write_file(), edit_file(), glob(), grep()];
    tools.push(shell.allow_background().into_tool());
    tools.push(SubAgent::new("task", TASK, reader).read_only().into_tool());
    tools.extend(task_tools());
    Ok(tools)
}

/// The agent that the user talks to, with no tools yet.
pub(crate) fn lead(
    options: &Options,
    model: &Arc<dyn Model>,
    workspace: Workspace,
) -> Result<AgentBuilder, Error> {
    let system = prompt::lead(options, &workspace)?;
    // Nothing is guessed unless an MCP file opts a tool in.
    let guesses = ReadAhead::new().learn(Learner::new());
    Ok(base(options, model).system(system).context(workspace).read_ahead(guesses))
}

fn base(options: &Options, model: &Arc<dyn Model>) -> AgentBuilder {
    Agent::builder(model.clone())
        .compaction(Compaction::new().in_background(true))
        .dispatch(options.dispatch)
        .max_rounds(options.max_rounds)
        .recovery(!options.no_recovery)
        .loop_guard(
            (!options.no_recovery)
                .then(|| LoopGuard::new().repeats(LOOP_REPEATS).allow_polling(is_polling)),
        )
}

/// Whether a call waits for something, and so may well get the same result many times.
fn is_polling(call: &ToolCall) -> bool {
    match call.name.as_str() {
        "wait_for_tasks" | "list_tasks" => true,
        "bash" => {
            let input = call.input.decode::<serde_json::Value>().unwrap_or_default();
            let command = input["command"].as_str().unwrap_or_default();
            command.split(|c: char| c.is_whitespace() || ";&|(".contains(c)).any(|it| it == "sleep")
        }
        _ => false,
    }
}
