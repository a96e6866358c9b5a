//! A scratch folder, and an agent whose model makes given calls in it.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::Duration,
};

use headstart::{
    Agent, AgentBuilder,
    event::Outcome,
    message::{CallStatus, ToolResult},
    policy::{Mode, Permissions},
};
use headstart_sim::{Sim, Turn};
use headstart_tools::{Workspace, coding_tools};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

/// A tool's name and its input.
pub(crate) type Call = (&'static str, Value);

pub(crate) fn read(path: &str) -> Call {
    ("read_file", json!({"path": path}))
}

pub(crate) fn write(path: &str, content: &str) -> Call {
    ("write_file", json!({"path": path, "content": content}))
}

/// A write that may discard what the model has not seen.
pub(crate) fn overwrite(path: &str, content: &str) -> Call {
    ("write_file", json!({"path": path, "content": content, "overwrite": true}))
}

pub(crate) fn edit(path: &str, old: &str, new: &str) -> Call {
    ("edit_file", json!({"path": path, "old_text": old, "new_text": new}))
}

/// A workspace that is removed when it is dropped. `..` is a scratch folder too, for what must lie
/// outside.
pub(crate) struct Folder {
    _outside: TempDir,
    workspace: Workspace,
}

/// One entry of a [`Folder::snapshot`].
#[derive(Debug, PartialEq)]
pub(crate) enum Entry {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
    Folder,
    Special,
}

impl Folder {
    pub(crate) fn new() -> Self {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("project");
        fs::create_dir(&root).unwrap();
        Self { workspace: Workspace::new(root).unwrap(), _outside: outside }
    }

    /// Adds a file, and the folders above it.
    pub(crate) fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Adds a symbolic link.
    pub(crate) fn link(self, name: &str, target: &str) -> Self {
        symlink(target, self.path(name)).unwrap();
        self
    }

    pub(crate) fn workspace(&self) -> Workspace {
        self.workspace.clone()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.workspace.path().join(name)
    }

    pub(crate) fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The text of a file, once a command has made it.
    pub(crate) async fn awaited(&self, name: &str) -> String {
        let made = async {
            while !self.path(name).exists() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(Duration::from_secs(90), made).await.expect(name);
        self.text(name)
    }

    /// Everything in the workspace and beside it.
    pub(crate) fn snapshot(&self) -> BTreeMap<PathBuf, Entry> {
        let top = self.workspace.path().parent().unwrap();
        let mut entries = BTreeMap::new();
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            for found in fs::read_dir(folder).unwrap() {
                let path = found.unwrap().path();
                let entry = Entry::at(&path);
                if entry == Entry::Folder {
                    folders.push(path.clone());
                }
                entries.insert(path.strip_prefix(top).unwrap().to_owned(), entry);
            }
        }
        entries
    }

    /// An agent with the coding tools in bypass mode, whose model makes `calls` in one reply.
    pub(crate) fn agent(&self, calls: impl IntoIterator<Item = Call>) -> AgentBuilder {
        let turn =
            calls.into_iter().fold(Turn::new(), |turn, (tool, input)| turn.call(tool, input));
        self.agent_of(Sim::new([turn, Turn::new().text("Done.")]))
    }

    /// An agent with the coding tools in bypass mode.
    pub(crate) fn agent_of(&self, model: Sim) -> AgentBuilder {
        Agent::builder(model)
            .tools(coding_tools())
            .context(self.workspace())
            .permissions(Permissions::new(Mode::Bypass))
    }

    /// The results of `calls`, made in one reply.
    pub(crate) async fn calls(&self, calls: impl IntoIterator<Item = Call>) -> Vec<ToolResult> {
        results(&run(self.agent(calls)).await)
    }

    /// The text of a call that must finish.
    pub(crate) async fn finishes(&self, call: Call) -> String {
        let result = self.calls([call]).await.remove(0);
        assert_eq!(result.status, CallStatus::Finished, "{}", result.text());
        result.text()
    }

    /// The text of a call that must fail.
    pub(crate) async fn fails(&self, call: Call) -> String {
        let result = self.calls([call]).await.remove(0);
        assert_eq!(result.status, CallStatus::Failed, "{}", result.text());
        result.text()
    }
}

impl Entry {
    fn at(path: &Path) -> Self {
        let metadata = fs::symlink_metadata(path).unwrap();
        if metadata.is_symlink() {
            Self::Link(fs::read_link(path).unwrap())
        } else if metadata.is_dir() {
            Self::Folder
        } else if metadata.is_file() {
            Self::File { bytes: fs::read(path).unwrap(), mode: metadata.permissions().mode() }
        } else {
            Self::Special
        }
    }
}

/// Runs one query to its end.
pub(crate) async fn run(agent: AgentBuilder) -> Outcome {
    agent.build().unwrap().query("Go.").await.unwrap()
}

/// Every result in a history, in order.
pub(crate) fn results(outcome: &Outcome) -> Vec<ToolResult> {
    outcome.messages.iter().flat_map(|message| message.results()).cloned().collect()
}
