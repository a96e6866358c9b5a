//! `write_file`.

use std::{
    borrow::Cow,
    io,
    sync::atomic::{AtomicBool, Ordering},
};

use headstart::{
    Effects,
    message::ToolSpec,
    tool::{Access, DynTool, ToolOutput},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Cancellation, EDIT_FILE, Request, Target, WRITE_FILE, atomic, diff, document::Document,
    named_encoding, request::path_tool, seen,
};
use crate::{output::counted, workspace::files};

/// The tool `write_file {path, content, overwrite?, encoding?}`, which creates or replaces a file.
///
/// It replaces only text that the model has seen in full, as it is now. To discard any other, the
/// call sets `overwrite`, and then needs approval even in `accept-edits` mode. A call that replaces
/// a file waits for its reply to end cleanly.
///
/// A write is atomic and creates missing folders. The file keeps its encoding, its byte-order mark,
/// its line ends, its permissions and any symbolic link to it.
///
/// # What the model has seen
///
/// A line counts as seen if it is in an earlier result of the conversation, or if the model wrote
/// it. A read in the same reply does not count, nor does one that was compacted away. A session
/// remembers its last write to each of 4,096 files, and a forgotten file must be read again.
///
/// # Saving
///
/// The content goes to a temporary file, which is synced and then renamed into place.
///
/// - The file keeps its extended attributes, its ACL on Linux, and its owner if the process may set
///   that. Other hard links to it keep the old content.
/// - The model writes `\n` for each line end. In a file whose line ends are mixed, a line that
///   stays keeps its own, and a new line takes its neighbour's.
/// - A file is refused if it is read-only, if somebody saves it during the call, if its encoding
///   lacks one of the new characters, or if saving would alter other bytes.
/// - On Linux the temporary file has no name until it is complete. `kill -9` leaves an entry named
///   `.headstart-*` only in the instant before the rename, or during a write on macOS or on a file
///   system without `O_TMPFILE`.
///
/// An approver's preview is a unified diff. Beyond 1 MiB, it has only its start and its end.
pub fn write_file() -> DynTool {
    path_tool::<Write>(
        ToolSpec::of::<Write>(
            WRITE_FILE,
            "Create a file, or replace all of one. Missing folders are created. To change part of \
             a file use edit_file.",
        )
        .with_limits(
            "To replace a file, you must have read all of it in an earlier reply. It keeps its \
             encoding and line ends. A new file is written exactly as given, in UTF-8.",
        )
        .with_output_format("One line that says what was written."),
        Effects::writes(files()).irreversible(),
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    /// The file: absolute, or relative to the working folder.
    pub(super) path: String,
    /// The whole content.
    pub(super) content: String,
    /// Whether to discard content that you have not seen. This needs the user's approval.
    #[serde(default)]
    pub(super) overwrite: bool,
    /// Only for a file that is not UTF-8: its encoding, such as windows-1252.
    pub(super) encoding: Option<String>,
    /// Set if permission was asked for a write that discards nothing. Such a call does not discard
    /// what somebody saves before it runs.
    #[serde(skip)]
    pub(super) claimed_no_loss: AtomicBool,
}

/// What a write would do to the file as it is now.
struct Plan {
    old_text: String,
    new: Document,
    /// Why content would be lost, if any would.
    loss: Option<String>,
}

impl Write {
    fn plan(&self, target: &Target) -> io::Result<Plan> {
        let named = named_encoding(self.encoding.as_deref())?;
        let (mut document, mut loss) = match Document::load(target, named) {
            Ok(document) => (document, None),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound => (Document::empty(named), None),
                // Unless the call names an encoding, the write could not keep the file's.
                io::ErrorKind::InvalidData if named.is_none() => return Err(error),
                io::ErrorKind::InvalidData | io::ErrorKind::FileTooLarge => {
                    (Document::empty(named), Some("its old content cannot be shown.".into()))
                }
                _ => return Err(error),
            },
        };
        let old_text = document.text().to_owned();
        document.rewrite(&self.content);
        if document.text() != old_text
            && let Some(line) = seen::first_unseen_line(target, &old_text)
        {
            loss = Some(format!(
                "it exists, and you have not seen its text from line {line} on, or it has changed \
                 since. Read it, and write in a later reply."
            ));
        }
        Ok(Plan { old_text, new: document, loss })
    }

    fn check_loss(&self, plan: &Plan) -> io::Result<()> {
        let may_discard = self.overwrite && !self.claimed_no_loss.load(Ordering::Relaxed);
        match &plan.loss {
            Some(loss) if !may_discard => Err(io::Error::other(format!(
                "not written: {loss} To discard what it holds, set `overwrite`."
            ))),
            _ => Ok(()),
        }
    }
}

impl Request for Write {
    fn path(&self) -> Cow<'_, str> {
        Cow::from(&self.path)
    }

    fn effects(&self, target: &Target) -> Effects {
        if target.real.exists() { target.writes().irreversible() } else { target.writes() }
    }

    fn access(&self, target: &Target) -> Access {
        let plan = self.plan(target);
        let discards = self.overwrite && plan.as_ref().is_ok_and(|plan| plan.loss.is_some());
        self.claimed_no_loss.store(!discards, Ordering::Relaxed);

        let name = target.name();
        let preview = match plan.and_then(|plan| self.check_loss(&plan).map(|()| plan)) {
            Ok(plan) => {
                let warning = "This discards content that the model has not seen.\n";
                let diff = diff::preview(&name, &plan.old_text, plan.new.text());
                if discards { format!("{warning}{diff}") } else { diff }
            }
            Err(error) => {
                let diff = diff::preview(&name, "", &self.content);
                format!("As the file is now, this write fails: {error}\n{diff}")
            }
        };
        // Replacing a file must be no way round a rule against editing it.
        let edit = target.real.exists().then(|| target.barred_as(EDIT_FILE));
        let write = if discards { target.overwriting() } else { target.writing() };
        Access::new(edit.into_iter().chain([write.also_as_tool(WRITE_FILE)])).with_preview(preview)
    }

    fn run(&self, target: &Target, _: &Cancellation) -> io::Result<ToolOutput> {
        if self.path.ends_with('/') {
            return Err(io::Error::other("a path that ends in `/` names a folder, not a file."));
        }
        let old = atomic::existing(target)?;
        let plan = self.plan(target)?;
        self.check_loss(&plan)?;
        let bytes = plan.new.to_bytes()?;
        atomic::write(&target.real, &bytes, old.as_ref())?;
        seen::remember(target, plan.new.text());

        let verb = if old.is_some() { "Replaced" } else { "Created" };
        Ok(format!("{verb} {} ({}).", target.name(), counted(bytes.len() as u64, "byte")).into())
    }
}
