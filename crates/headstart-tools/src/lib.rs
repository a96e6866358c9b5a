//! Files, search, shell, skills and sub-agents for headstart.
//!
//! ```
//! # fn with(model: impl headstart::model::Model) -> Result<(), headstart::BoxError> {
//! use headstart::{
//!     Agent,
//!     policy::{Mode, Permissions},
//! };
//! use headstart_tools::{Workspace, coding_tools};
//!
//! let agent = Agent::builder(model)
//!     .tools(coding_tools())
//!     .context(Workspace::new("my-project")?)
//!     .permissions(Permissions::new(Mode::AcceptEdits))
//!     .build()?;
//! # Ok(())
//! # }
//! ```

mod files;
mod output;
mod search;
mod shell;
mod skills;
mod sub_agent;
mod tasks;
mod tool_search;
mod verify;
mod workspace;

use headstart::tool::DynTool;

pub use crate::{
    files::{edit_file, read_file, text_editor, write_file},
    search::{glob, grep},
    shell::{Bash, Footprint, bash},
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
