//! Carries approval questions from the calls that need them to the console, and verdicts back.
//! Notes for the user take the same way.

use std::{
    convert::Infallible,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use headstart::{
    BoxError,
    policy::{Approval, Verdict},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::{
    calls, escape, layout,
    screen::{self, FRAME_INTERVAL, Screen, Style},
    terminal::{self, ConsoleMode},
};

/// The reason for a denial when there is no user to ask. The model and the user both read it.
const NO_TERMINAL: &str = "This call needs approval and there is no terminal to ask on, so it would be \
                      denied again. The user can allow it with --allow or --permission-mode.";

/// Creates the channel for questions: the agent's approver, and the console's end of it.
pub(crate) fn approvals(mode: ConsoleMode) -> (Approver, Questions) {
    let (sender, waiting) = mpsc::channel(1);
    let console = mode.has_user().then_some(sender);
    let (to_user, notes) = mpsc::channel(1);
    let approver = Approver { console, to_user, has_lacked_a_user: Arc::default() };
    (approver, Questions { waiting, notes, current: None })
}

/// Asks the user, or denies if there is none.
#[derive(Clone, Debug)]
pub(crate) struct Approver {
    console: Option<mpsc::Sender<Question>>,
    to_user: mpsc::Sender<String>,
    has_lacked_a_user: Arc<AtomicBool>,
}

impl Approver {
    pub(crate) fn has_user(&self) -> bool {
        self.console.is_some()
    }

    /// Shows the user something that they must act on elsewhere.
    pub(crate) async fn tell(&self, note: String) {
        _ = self.to_user.send(note).await;
    }

    /// Whether a call was denied because there was nobody to ask.
    pub(crate) fn has_lacked_a_user(&self) -> bool {
        self.has_lacked_a_user.load(Relaxed)
    }

    pub(crate) async fn ask(self, approval: Approval) -> Result<Verdict, BoxError> {
        let Some(console) = self.console else {
            self.has_lacked_a_user.store(true, Relaxed);
            return Ok(Verdict::deny(NO_TERMINAL));
        };
        let (reply, verdict) = oneshot::channel();
        let label = calls::label(approval.call().name(), approval.call().input());
        let call = approval.call().id().to_owned();
        let tool = escape::line(approval.call().name());
        let preview = escape::exact(approval.preview());
        // The call that this one waited for may not have reported yet, and belongs above it.
        sleep(FRAME_INTERVAL).await;
        _ = console.send(Question { call, tool, label, preview, approval, reply }).await;
        Ok(verdict.await.unwrap_or_else(|_| Verdict::deny(NO_TERMINAL)))
    }
}

/// One call's question. Its text is escaped.
#[derive(Debug)]
pub(super) struct Question {
    /// The id of the call.
    pub(super) call: String,
    tool: String,
    label: String,
    preview: String,
    approval: Approval,
    reply: oneshot::Sender<Verdict>,
}

impl Question {
    /// Prints the whole preview. A margin keeps its rows from passing for the program's own, and
    /// tells a new line from the rest of a long one.
    pub(super) fn print(&self, screen: &mut Screen) {
        screen.note(Style::Asking, &format!("? {} needs your approval:", self.tool));
        let is_diff = matches!(&*self.tool, "edit_file" | "write_file");
        let width = terminal::width().saturating_sub(2).max(2);
        for line in self.preview.lines() {
            let style = match line.as_bytes().first() {
                Some(b'+') if is_diff => Style::Good,
                Some(b'-') if is_diff => Style::Bad,
                _ => Style::Plain,
            };
            for (at, row) in layout::wrap(line, width).iter().enumerate() {
                screen.note(style, &format!("{} {row}", if at == 0 { '│' } else { '↳' }));
            }
        }
        for rule in self.approval.rules() {
            let rule = escape::line(&rule.to_string());
            let line = format!("a = always, in this session: {rule}");
            for (at, row) in layout::wrap(&line, width).iter().enumerate() {
                screen.note(Style::Dim, &format!("{} {row}", if at == 0 { ' ' } else { '↳' }));
            }
        }
    }

    /// The answers that can be given.
    pub(super) fn prompt(&self) -> &'static str {
        if self.approval.rules().is_empty() {
            "Allow? [y, or n and a reason] "
        } else {
            "Allow? [y, a, or n and a reason] "
        }
    }

    /// The verdict that `line` stands for, if it is an answer. "Always" adds its rules at once.
    pub(super) fn decide(&self, line: &str) -> Option<Verdict> {
        let is_always = matches!(line.trim().to_lowercase().as_str(), "a" | "always");
        if is_always && !self.approval.rules().is_empty() {
            self.approval.allow_for_session();
            return Some(Verdict::Allow);
        }
        verdict(line)
    }

    /// The text that goes before the user's answer in the scrollback. It names the call, because
    /// other lines may have been printed since the preview.
    pub(super) fn answer_prefix(&self) -> String {
        format!("Allow {}? ", layout::clip(&self.label, terminal::width() * 2 / 3))
    }

    /// The question on one line, for the footer. It gives the preview's length, because part of the
    /// preview may have scrolled away.
    pub(super) fn summary(&self) -> String {
        match self.preview.lines().count() {
            0 | 1 => format!("? {}", self.label),
            lines => format!("? ({lines} lines above) {}", self.label),
        }
    }
}

/// The questions that wait, and the one that is being asked.
#[derive(Debug)]
pub(crate) struct Questions {
    waiting: mpsc::Receiver<Question>,
    notes: mpsc::Receiver<String>,
    current: Option<Question>,
}

impl Questions {
    pub(super) fn current(&self) -> Option<&Question> {
        self.current.as_ref()
    }

    /// Prints the notes that come before the console is open.
    pub(crate) async fn print_notes(&mut self) -> Infallible {
        while let Some(note) = self.notes.recv().await {
            screen::to_stderr(&format!("{}\n", escape::prose(&note)));
        }
        pending().await
    }

    /// Waits until there is a new current question, or its call is cancelled. If a note comes first,
    /// it is returned. Safe to cancel.
    pub(super) async fn changed(&mut self) -> Option<String> {
        let Self { waiting, notes, current } = self;
        let change = async {
            if let Some(question) = current {
                question.reply.closed().await;
                *current = None;
                return;
            }
            while current.is_none() {
                let Some(question) = waiting.recv().await else { return pending().await };
                if question.approval.is_allowed() {
                    _ = question.reply.send(Verdict::Allow);
                } else if !question.reply.is_closed() {
                    *current = Some(question);
                }
            }
        };
        tokio::select! {
            Some(note) = notes.recv() => Some(note),
            () = change => None,
        }
    }

    pub(super) fn answer(&mut self, verdict: Verdict) {
        if let Some(question) = self.current.take() {
            _ = question.reply.send(verdict);
        }
    }
}

/// Parses the user's answer: `y`, or `n` with an optional reason.
fn verdict(line: &str) -> Option<Verdict> {
    let line = line.trim();
    let (word, reason) = line.split_once([' ', ',', ':']).unwrap_or((line, ""));
    match (word.to_lowercase().as_str(), reason.trim()) {
        ("y" | "yes", "") => Some(Verdict::Allow),
        ("n" | "no", "") => Some(denied_by_user()),
        // The first word may be part of the sentence, as in "no need for tests".
        ("n" | "no", _) => {
            Some(Verdict::deny(format!("The user did not approve, and wrote: {line}")))
        }
        _ => None,
    }
}

pub(super) fn denied_by_user() -> Verdict {
    Verdict::deny("The user said no.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_yes_allows() {
        assert_eq!(verdict(" Yes\n"), Some(Verdict::Allow));
        for line in ["no, use git", "No need for more tests, go ahead"] {
            let reason = format!("The user did not approve, and wrote: {line}");
            assert_eq!(verdict(line), Some(Verdict::deny(reason)));
        }
        for line in ["", "yesterday", "yes but not yet", "now run the tests"] {
            assert_eq!(verdict(line), None, "{line}");
        }
    }
}
