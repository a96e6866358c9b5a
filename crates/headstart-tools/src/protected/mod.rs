//! The files that make a program run later, without anyone choosing to run it, and the files that
//! hold credentials.
//!
//! Whoever writes a git hook, an `.envrc` or an editor's task gets to run code as the user, outside
//! every rule and sandbox.

mod credentials;
mod git;

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

pub(crate) use self::credentials::{credentials, in_key_store, is_key_store};
use crate::workspace::Workspace;

/// Protected files and folders, wherever they lie. A folder covers everything in it.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    // Git and its hook managers.
    ".git", ".gitconfig", ".config/git/config", ".githooks", ".husky", ".pre-commit-config.yaml",
    "lefthook.yml", ".lefthook.yml",
    // Editors and agents.
    ".vscode", ".idea", ".devcontainer", ".mcp.json", ".cursor/mcp.json", ".claude/settings.json",
    ".claude/settings.local.json", ".claude/skills", ".agents/skills",
    // Shells.
    ".envrc", "mise.toml", ".mise.toml", ".profile", ".bashrc", ".bash_profile", ".zshrc", ".zshenv",
    ".zprofile",
    // Package managers, whose settings can name a program to run.
    ".cargo/config", ".cargo/config.toml", ".npmrc", ".yarnrc", ".yarnrc.yml",
    "rust-toolchain", "rust-toolchain.toml",
];

/// Whether a file's name alone could be the end of a protected name. It is much quicker than
/// [`has_protected_name`].
pub(crate) fn may_end_protected_name(name: &OsStr) -> bool {
    NAMES.iter().filter_map(|path| path.rsplit('/').next()).any(|it| name.eq_ignore_ascii_case(it))
}

/// Whether a path that is relative to the workspace has a protected name, or lies below one. Case
/// is folded, because on many file systems `.ENVRC` is `.envrc`.
pub(crate) fn has_protected_name(relative: &Path) -> bool {
    let folded = PathBuf::from(relative.as_os_str().to_ascii_lowercase());
    folded.ancestors().any(|path| NAMES.iter().any(|name| path.ends_with(name)))
}

/// The protected paths that are known without a search, with their links followed. They need not
/// exist. They are the application's, git's, and [`NAMES`] in the workspace and the home folder.
/// It blocks.
pub(crate) fn known_paths(workspace: &Workspace) -> io::Result<Vec<PathBuf>> {
    let mut paths = workspace.protected().to_vec();
    for folder in [Some(workspace.path().to_owned()), std::env::home_dir()].into_iter().flatten() {
        paths.extend(NAMES.iter().map(|name| folder.join(name)));
    }
    if let Some(top) = workspace.path().ancestors().find(|folder| folder.join(".git").exists()) {
        paths.extend(git::paths(workspace, top)?);
    }
    let resolved = paths.iter().filter_map(|path| workspace.resolve(path).ok());
    // A workspace may itself lie in a folder such as ~/.vscode.
    let is_above = |path: &PathBuf| path != workspace.path() && workspace.path().starts_with(path);
    Ok(resolved.filter(|path| !is_above(path)).collect())
}
