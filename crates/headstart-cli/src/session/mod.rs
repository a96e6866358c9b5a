//! Where a conversation is stored: `--session`, `--continue`, and the folder of `chat`'s sessions.

mod setup;
mod store;

use std::{
    env,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Component, Path, PathBuf},
    process,
};

pub(crate) use self::store::SessionStore;
use crate::{args::Options, console, exit::Failure};

/// The id of the one session that a file holds.
pub(crate) const ID: &str = "main";

/// Sets `options.session` to the workspace's latest chat if `--continue` asks for it.
pub(crate) fn find_latest(options: &mut Options) -> Result<(), Failure> {
    if !options.continues {
        return Ok(());
    }
    let cannot = |why: &dyn std::fmt::Display| Failure::misuse(format!("cannot --continue: {why}"));
    let folder = folder_for(options.workspace()).map_err(|error| cannot(&error))?;
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries.filter_map(|entry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((metadata.modified().ok()?, entry.path()))
    });
    let journals = files.filter(|(_, path)| path.extension().is_some_and(|it| it == "jsonl"));
    let (_, latest) = journals.max().ok_or_else(|| cannot(&"this workspace has no stored chat"))?;
    options.session = Some(latest);
    Ok(())
}

/// Gives a chat a new file and returns it, unless the flags name one or want none.
pub(crate) fn store_by_default(options: &mut Options) -> Option<PathBuf> {
    // A workspace that does not exist is reported when it is opened.
    if options.session.is_some() || options.no_store || !options.workspace().is_dir() {
        return None;
    }
    match new_file(options.workspace()) {
        Ok(file) => options.session = Some(file),
        Err(error) => console::warn(&format!("this chat is not stored: {error}")),
    }
    options.session.clone()
}

fn new_file(workspace: &Path) -> io::Result<PathBuf> {
    let folder = folder_for(workspace)?;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.map_err(|error| io::Error::other(format!("cannot make {}: {error}", folder.display())))?;
    let now = jiff::ZonedDateTime::now().strftime("%Y-%m-%d-%H%M%S");
    Ok(folder.join(format!("{now}-{}.jsonl", process::id())))
}

/// The folder of all stored chats.
pub(crate) fn chats() -> Option<PathBuf> {
    Some(state()?.join("chats"))
}

/// The folder of all that the program keeps for its user.
pub(crate) fn state() -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state =
        absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")))?;
    Some(state.join("headstart"))
}

/// The folder of one workspace's chats, which mirrors the workspace's path.
fn folder_for(workspace: &Path) -> io::Result<PathBuf> {
    let mut folder =
        chats().ok_or_else(|| io::Error::other("neither XDG_STATE_HOME nor HOME is set"))?;
    let workspace = workspace.canonicalize()?;
    folder.extend(workspace.components().filter(|part| matches!(part, Component::Normal(_))));
    Ok(folder)
}
