//! Files, search, shell, skills and sub-agents for headstart.

mod output;
mod workspace;

pub use crate::workspace::Workspace;
