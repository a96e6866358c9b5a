//! Files, search, shell, skills and sub-agents for [`headstart`].
//!
//! Each tool tells the runtime what a call touches, so reads overlap, edits of one file queue, and
//! the result is that of running the calls one by one.
//!
//! | to let the model | use |
//! |---|---|
//! | work on a project | [`coding_tools`], in a [`Workspace`] |
//! | read, write and search files | [`read_file`], [`write_file`], [`edit_file`], [`glob`], [`grep`], [`text_editor`] |
//! | run commands | [`bash`], or [`Bash`] for options |
//! | run commands without asking, within limits | [`Sandbox`] |
//! | hear what a linter makes of its edits | [`Verify`] |
//! | load instructions when it needs them | [`Skills`] |
//! | find a tool among hundreds | [`tool_search`] |
//! | hand work to another agent | [`SubAgent`] |
//! | manage background work | [`task_tools`] |
//!
//! The file, search and shell tools follow the permission mode. Only a [`Sandbox`] limits what a
//! command can do once it runs. The crate needs a Unix system.
//!
//! # Example
//!
//! A scripted model writes a file and counts its lines, in one reply. The command waits for the
//! write.
//!
//! ```
//! use headstart::{
//!     Agent,
//!     policy::{Mode, Permissions},
//! };
//! use headstart_sim::{Sim, Turn};
//! use headstart_tools::{Workspace, coding_tools};
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), headstart::BoxError> {
//! let calls = Turn::new()
//!     .call("write_file", json!({"path": "notes.txt", "content": "one\ntwo\n"}))
//!     .call("bash", json!({"command": "grep -c . notes.txt"}));
//! let model = Sim::new([calls, Turn::new().text("It has two lines.")]);
//!
//! let project = tempfile::tempdir()?;
//! let agent = Agent::builder(model)
//!     .tools(coding_tools())
//!     .context(Workspace::new(project.path())?)
//!     .permissions(Permissions::new(Mode::AcceptEdits))
//!     .build()?;
//!
//! let outcome = agent.query("Take notes.").await?;
//! let last = outcome.messages.iter().flat_map(|message| message.results()).last();
//! assert_eq!(last.map(|result| result.text()).as_deref(), Some("2\n"));
//! # Ok(())
//! # }
//! ```

mod files;
mod output;
mod process;
mod protected;
mod rules;
mod search;
mod shell;
mod skills;
mod sub_agent;
mod tasks;
mod tool_search;
mod verify;
mod workspace;

use headstart::tool::DynTool;

#[cfg(fuzzing)]
#[doc(hidden)]
pub use crate::shell::fuzzing;
pub use crate::{
    files::{edit_file, read_file, text_editor, write_file},
    search::{glob, grep},
    shell::{Bash, Footprint, Sandbox, bash},
    skills::{Skill, SkillProblem, Skills},
    sub_agent::{SubAgent, report_finding},
    tasks::task_tools,
    tool_search::tool_search,
    verify::Verify,
    workspace::Workspace,
};

/// A coding agent's tools: [`read_file`], [`write_file`], [`edit_file`], [`glob`], [`grep`] and
/// [`bash`].
///
/// They work in the run's [`Workspace`] and follow the permission mode.
pub fn coding_tools() -> Vec<DynTool> {
    vec![read_file(), write_file(), edit_file(), glob(), grep(), bash()]
}
