//! The tools, as a scripted model calls them in a scratch folder.

mod background;
mod background_shell;
mod files;
mod files_access;
mod files_editor;
mod files_order;
mod files_saved;
mod rules;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod sandbox_access;
#[cfg(target_os = "linux")]
mod sandbox_scale;
mod search;
mod serial;
mod shell;
mod shell_access;
mod shell_effects;
mod shell_output;
mod skills;
mod sub_agents;
mod sub_agents_kept;
mod sub_agents_sessions;
mod sub_agents_tree;
mod support;
mod team;
mod tool_search;
mod verify;
