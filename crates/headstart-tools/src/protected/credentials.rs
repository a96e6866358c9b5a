//! The usual places of credentials.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use crate::workspace::Workspace;

/// Names that mean credentials in the home folder, and at any depth of a workspace.
#[rustfmt::skip]
const KEY_STORES: &[&str] = &[
    ".ssh", ".gnupg", ".password-store", ".netrc", ".pgpass", ".vault-token", ".aws", ".git-credentials",
];

/// Paths that mean credentials only in the home folder, and the system's own.
#[rustfmt::skip]
const OTHERS: &[&str] = &[
    ".local/share/keyrings", ".azure", ".config/gcloud", ".kube", ".docker",
    ".terraform.d/credentials.tfrc.json", ".config/git/credentials", ".config/gh", ".config/glab-cli",
    ".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
    ".cache/huggingface/token", ".claude/.credentials.json", ".codex/auth.json",
    ".mozilla", ".config/google-chrome", ".config/chromium",
    "/etc/shadow", "/etc/gshadow", "/etc/ssl/private", "/run/secrets",
];

/// Whether a file or folder of this name holds credentials. Case is folded, as many file systems do.
pub(crate) fn is_key_store(name: &OsStr) -> bool {
    KEY_STORES.iter().any(|it| name.eq_ignore_ascii_case(it))
}

/// Whether an absolute path is, or lies in, one of the [`KEY_STORES`] inside the workspace.
pub(crate) fn in_key_store(workspace: &Workspace, path: &Path) -> bool {
    path.strip_prefix(workspace.path()).is_ok_and(|inside| inside.iter().any(is_key_store))
}

/// The real paths of the credentials that are known without a search. They need not exist. It
/// blocks.
pub(crate) fn credentials(workspace: &Workspace) -> Vec<PathBuf> {
    let home = env::home_dir().unwrap_or_default();
    let in_home = KEY_STORES.iter().chain(OTHERS).map(|path| home.join(path));
    let in_workspace = KEY_STORES.iter().map(|name| workspace.path().join(name));
    let named = workspace.hidden().iter().cloned();
    let paths = in_home.chain(in_workspace).chain(named).filter(|path| path.is_absolute());
    paths.filter_map(|path| workspace.resolve(path).ok()).collect()
}
