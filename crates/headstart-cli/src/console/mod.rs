//! Everything that the user sees and types.
//!
//! One task owns the [`Console`], so output, questions and typing never race. Text from outside
//! passes through [`escape`] before it reaches the screen.

mod approval;
mod calls;
mod editor;
pub(crate) mod escape;
mod flow;
mod input;
mod layout;
mod screen;
mod speech;
mod terminal;
mod view;

use std::{io, time::Duration};

use headstart::event::Event;
use tokio::time::{Instant, sleep_until};

use self::{
    approval::Question,
    editor::Editor,
    input::{Input, Typed},
    screen::{Footer, Screen},
    view::View,
};
pub(crate) use self::{
    approval::{Approver, Questions, approvals},
    flow::fill,
    screen::Style,
    terminal::Manner,
};

/// The least time between two drawings of the footer.
const FRAME: Duration = Duration::from_millis(30);
const ANSWER_PROMPT: &str = "Allow? [y, or n and a reason] ";
const MESSAGE_PROMPT: &str = "> ";

/// What the user may type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listen {
    /// Only the answer to a question, while there is one.
    ForAnswers,
    /// Messages too.
    ForMessages,
}

/// Input that answers no question.
#[derive(Debug)]
pub(crate) enum Said {
    Line(String),
    End,
}

#[derive(Debug)]
pub(crate) struct Console {
    manner: Manner,
    screen: Screen,
    view: View,
    input: Input,
    editor: Editor,
    questions: Questions,
    /// Whether the draft was begun before the current question, and so cannot be its answer.
    draft_is_older: bool,
    next_frame: Instant,
}

impl Console {
    pub(crate) fn open(manner: Manner, json: bool, questions: Questions) -> io::Result<Self> {
        Ok(Self {
            manner,
            screen: Screen::new(manner == Manner::Live),
            view: View::new(manner == Manner::Live, json),
            input: Input::open(manner)?,
            editor: Editor::default(),
            questions,
            draft_is_older: false,
            next_frame: Instant::now(),
        })
    }

    /// Shows an event. Fails if standard output does.
    pub(crate) fn show(&mut self, event: &Event) -> io::Result<()> {
        self.view.show(event, &mut self.screen)
    }

    /// Prints to standard error.
    pub(crate) fn note(&mut self, style: Style, text: &str) {
        self.screen.note(style, &escape::prose(text));
    }

    pub(crate) fn has_user(&self) -> bool {
        self.manner.has_user()
    }

    /// Whether the events so far show a run under way.
    pub(crate) fn is_working(&self) -> bool {
        self.view.is_working()
    }

    /// Empties the line that is being typed, and says whether it held anything.
    pub(crate) fn clear_draft(&mut self) -> bool {
        self.draft_is_older = false;
        !self.editor.take().is_empty()
    }

    /// Brings the footer up to date, and handles the next key, question or tick of the clock. Call
    /// it in a loop. Safe to cancel.
    pub(crate) async fn attend(&mut self, listen: Listen) -> Option<Said> {
        let needs_frame = self.manner == Manner::Live && self.refresh(listen);
        let reads = self.has_user() || listen == Listen::ForMessages;
        tokio::select! {
            biased;
            typed = self.input.next(), if reads => return self.take_in(typed, listen),
            () = self.questions.changed() => self.pose_question(listen),
            () = sleep_until(self.next_frame), if needs_frame => {}
        }
        None
    }

    fn pose_question(&mut self, listen: Listen) {
        if listen == Listen::ForAnswers {
            self.clear_draft();
        }
        self.draft_is_older = !self.editor.is_empty();
        if self.input.has_ended() {
            self.questions.answer(approval::refusal());
        }
        let Some(question) = self.questions.current() else { return };
        question.print(&mut self.screen);
        if self.manner == Manner::Lines {
            terminal::discard_input();
            self.screen.note(Style::Asking, ANSWER_PROMPT);
        }
    }

    fn take_in(&mut self, typed: Typed, listen: Listen) -> Option<Said> {
        let is_asking = self.questions.current().is_some();
        let mut said = None;
        match typed {
            Typed::Continued => self.screen.forget_footer(),
            Typed::Resized => {}
            _ if !is_asking && listen == Listen::ForAnswers => {}
            Typed::Key(key) => said = self.editor.press(key),
            Typed::Paste(text) => self.editor.paste(&text),
            Typed::Line(line) => said = Some(Said::Line(line)),
            Typed::End => said = Some(Said::End),
        }
        let may_answer = is_asking && !self.draft_is_older;
        self.draft_is_older &= !self.editor.is_empty();
        match said? {
            Said::End if is_asking => {
                self.questions.answer(approval::refusal());
                self.input.has_ended().then_some(Said::End)
            }
            Said::End => Some(Said::End),
            Said::Line(line) => match approval::verdict(&line).filter(|_| may_answer) {
                Some(verdict) => {
                    let recap = self.questions.current().map(Question::recap).unwrap_or_default();
                    self.echo(Style::Dim, &recap, &line);
                    self.questions.answer(verdict);
                    None
                }
                None if listen == Listen::ForAnswers => {
                    self.screen.note(Style::Asking, "Answer y or n.");
                    None
                }
                None => {
                    self.echo(Style::Strong, MESSAGE_PROMPT, &line);
                    self.editor.remember(&line);
                    Some(Said::Line(line))
                }
            },
        }
    }

    /// Moves an entered line from the footer to the scrollback.
    fn echo(&mut self, style: Style, prompt: &str, line: &str) {
        if self.manner == Manner::Live && !line.trim().is_empty() {
            self.note(style, &format!("{prompt}{line}"));
        }
    }

    /// Draws the footer unless it is too soon, and says whether the next frame is needed.
    fn refresh(&mut self, listen: Listen) -> bool {
        let now = Instant::now();
        if now < self.next_frame && self.screen.has_footer() {
            return true;
        }
        self.next_frame = now + FRAME;
        self.screen.draw(self.footer(listen));
        self.view.is_moving()
    }

    /// From the top: the answer's last row, the calls, the question and the draft.
    fn footer(&self, listen: Listen) -> Footer {
        let (width, (_, height)) = (terminal::width(), terminal::size());
        let share = (height / 3).max(1);
        let question = self.questions.current();
        let prompt = match listen {
            _ if question.is_some() && !self.draft_is_older => ANSWER_PROMPT,
            Listen::ForMessages => MESSAGE_PROMPT,
            Listen::ForAnswers => "",
        };
        let (draft, (row, column)) = self.editor.rows(prompt, width, share);

        let mut rows = Vec::new();
        if !self.screen.unfinished().is_empty() {
            let answer = layout::wrap(self.screen.unfinished(), width);
            rows.extend(answer.into_iter().map(|row| (Style::Plain, row)));
        }
        rows.extend(self.view.rows(question.map(|it| &*it.call), width, share));
        rows.extend(question.map(|it| (Style::Asking, layout::clip(&it.summary(), width))));
        // A row that scrolled off the top could never be erased.
        rows.drain(..(rows.len() + draft.len()).saturating_sub(height).min(rows.len()));
        let cursor = (rows.len() + row, column);
        rows.extend(draft.into_iter().map(|row| (Style::Plain, row)));
        Footer { rows, cursor }
    }
}

/// Prints an error, when no console is open.
pub(crate) fn complain(message: &str) {
    announce(Style::Bad, "error", message);
}

/// Prints a warning, when no console is open.
pub(crate) fn warn(message: &str) {
    announce(Style::Asking, "warning", message);
}

fn announce(style: Style, kind: &str, message: &str) {
    let kind = style.paint(&format!("{kind}:"), terminal::has_colour());
    screen::to_stderr(&format!("{kind} {}\n", escape::exact(message)));
}

/// How many columns a chart may take.
pub(crate) fn chart_width() -> usize {
    terminal::size().0.min(120)
}
