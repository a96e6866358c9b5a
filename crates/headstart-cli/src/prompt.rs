//! The system prompts: a role, how calls run, where the agent is, and the project's `AGENTS.md`.

use std::{
    env::consts::{ARCH, OS},
    fs::File,
    io,
    path::Path,
};

use headstart::{AgentBuilder, Error, ErrorKind};
use headstart_tools::Workspace;

use crate::{args::Options, console, text};

const ROLE: &str = "\
You are a coding agent. Look before you change anything, keep changes small, and check your work. \
Your answer is shown in a terminal, so keep it short and plain.";

const CALLS: &str = "\
Reads, searches and sub-agents start as soon as you have written them, so write them first, the \
slowest at the top. A command that can change something starts when your reply has ended, and the \
calls after it wait for it, so write it after the reads that do not need its effects. If a call is \
denied, do not look for another way to do the same.";

const READER_ROLE: &str = "\
You answer one question about a workspace, which you can read but not change. Put all the calls \
that you can into one reply. Answer briefly, with paths and line numbers.";

const INSTRUCTIONS: &str = "AGENTS.md";
const MAX_INSTRUCTION_BYTES: u64 = 256 << 10;

/// The prompt of the agent that the user talks to.
pub(crate) fn lead(options: &Options, workspace: &Workspace) -> Result<String, Error> {
    let denying = |file: &Path| {
        let mut rules = options.deny.iter().chain(&options.kept_deny);
        rules.find(|rule| workspace.is_unreadable_under(rule, file))
    };
    let workspace = workspace.path();
    let (role, batches) =
        (options.system.as_deref().unwrap_or(ROLE), AgentBuilder::SAFE_BATCH_INSTRUCTION);
    let mut prompt = format!("{role}\n\n{batches}\n\n{CALLS}\n\n{}", surroundings(workspace));

    let root = workspace.ancestors().find(|it| it.join(".git").exists()).unwrap_or(workspace);
    let folders: Vec<_> = workspace.ancestors().take_while(|it| it.starts_with(root)).collect();
    for file in folders.iter().rev().map(|folder| folder.join(INSTRUCTIONS)) {
        if file.is_file() {
            let name = file.display();
            if let Some(rule) = denying(&file) {
                console::warn(&format!("{name} is left out, since the rule `{rule}` denies it"));
                continue;
            }
            let text = instructions(&file, root).map_err(|why| {
                Error::new(ErrorKind::Config, format!("cannot use {name}: {why}"))
            })?;
            prompt += &format!("\n\nThe project's instructions, from {name}:\n\n{}", text.trim());
        }
    }
    Ok(prompt)
}

/// The prompt of the sub-agent that can only read.
pub(crate) fn reader(workspace: &Path) -> String {
    format!("{READER_ROLE}\n\n{}", surroundings(workspace))
}

fn surroundings(workspace: &Path) -> String {
    let (workspace, today) = (workspace.display(), jiff::ZonedDateTime::now().date());
    format!("The workspace is {workspace}. The platform is {OS} on {ARCH}. Today is {today}.")
}

fn instructions(file: &Path, root: &Path) -> io::Result<String> {
    // The file is sent unasked, so a cloned repository must not be able to point it at a secret.
    let target = file.canonicalize()?;
    if !target.starts_with(root) || target.extension().is_none_or(|it| it != "md") {
        return Err(io::Error::other("it is a link, but not to a Markdown file of the project"));
    }
    Ok(text::read(File::open(target)?, MAX_INSTRUCTION_BYTES)?
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}
