//! Everything that the user sees and types.
//!
//! One task owns the [`Console`], so output, questions and typing never race. Text from outside
//! passes through [`escape`] before it reaches the screen.
//!
//! Three words recur. The *footer* is the rows at the bottom of the terminal that are redrawn, the
//! *draft* is the line that the user is typing, and a *question* asks the user to approve a call.
//!
//! The footer is drawn here, and not by a library, because it goes to standard error and changes
//! its height. rustyline-async 0.4 writes only to standard output and ignores pastes. The inline
//! viewport of ratatui-core 0.1 has a fixed height, and with crossterm it asks for the cursor's
//! position on standard output, which fails under `headstart run > answer.txt`.

mod approval;
mod calls;
mod editor;
pub(crate) mod escape;
mod input;
mod layout;
mod reply_text;
mod screen;
mod terminal;
mod view;
mod word_wrap;

use std::io;

use headstart::event::Event;
use tokio::time::{Instant, sleep_until};

use self::{
    approval::Question,
    editor::Editor,
    input::{Input, InputEvent},
    screen::{FRAME_INTERVAL, Footer, Screen},
    view::View,
};
pub(crate) use self::{
    approval::{Approver, Questions, approvals},
    input::UserInput,
    screen::Style,
    terminal::ConsoleMode,
    word_wrap::fill,
};

const MESSAGE_PROMPT: &str = "> ";

/// What the user may type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Accept {
    /// Only the answer to an approval question, while one is shown.
    Answers,
    /// Those answers, and messages for the model.
    AnswersAndMessages,
}

/// Shows a session's events, and reads the user's messages and approvals.
#[derive(Debug)]
pub(crate) struct Console {
    mode: ConsoleMode,
    screen: Screen,
    view: View,
    input: Input,
    editor: Editor,
    questions: Questions,
    /// Whether the draft was begun before the current question, and so cannot be its answer.
    draft_predates_question: bool,
    next_frame: Instant,
}

impl Console {
    pub(crate) fn open(mode: ConsoleMode, json: bool, questions: Questions) -> io::Result<Self> {
        Ok(Self {
            mode,
            screen: Screen::new(mode == ConsoleMode::Live),
            view: View::new(mode == ConsoleMode::Live, json),
            input: Input::open(mode)?,
            editor: Editor::default(),
            questions,
            draft_predates_question: false,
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
        self.mode.has_user()
    }

    /// Whether the events so far show a run under way.
    pub(crate) fn is_working(&self) -> bool {
        self.view.is_working()
    }

    /// Whether the events so far show that the server drops part of the prompt.
    pub(crate) fn has_cut_prompt(&self) -> bool {
        self.view.has_cut_prompt
    }

    /// Empties the line that is being typed, and says whether it held anything.
    pub(crate) fn clear_draft(&mut self) -> bool {
        self.draft_predates_question = false;
        !self.editor.take().is_empty()
    }

    /// Redraws the footer, and handles the next key, approval question or frame. Returns input only
    /// when the user has entered a message or ended the input, so call it in a loop. Safe to cancel.
    pub(crate) async fn next_input(&mut self, accept: Accept) -> Option<UserInput> {
        let needs_frame = self.mode == ConsoleMode::Live && self.refresh(accept);
        let reads = self.has_user() || accept == Accept::AnswersAndMessages;
        tokio::select! {
            biased;
            event = self.input.next(), if reads => return self.handle_input(event, accept),
            note = self.questions.changed() => match note {
                Some(note) => self.note(Style::Asking, &note),
                None => self.show_question(accept),
            },
            () = sleep_until(self.next_frame), if needs_frame => {}
        }
        None
    }

    fn show_question(&mut self, accept: Accept) {
        if accept == Accept::Answers {
            self.clear_draft();
        }
        self.draft_predates_question = !self.editor.is_empty();
        if self.input.has_ended() {
            self.questions.answer(approval::denied_by_user());
        }
        let Some(question) = self.questions.current() else { return };
        question.print(&mut self.screen);
        if self.mode == ConsoleMode::Lines {
            terminal::discard_input();
            self.screen.note(Style::Asking, question.prompt());
        }
    }

    fn handle_input(&mut self, event: InputEvent, accept: Accept) -> Option<UserInput> {
        let is_asking = self.questions.current().is_some();
        let had_draft = !self.editor.is_empty();
        let mut entered = None;
        match event {
            InputEvent::Continued => self.screen.forget_footer(),
            InputEvent::Resized => {}
            _ if !is_asking && accept == Accept::Answers => {}
            InputEvent::Key(key) => entered = self.editor.press(key),
            InputEvent::Paste(text) => self.editor.paste(&text),
            InputEvent::Line(Ok(line)) => entered = Some(UserInput::Line(line)),
            InputEvent::Line(Err(why)) => {
                entered = Some(UserInput::Unreadable(format!("cannot read standard input: {why}")));
            }
            InputEvent::End => entered = Some(UserInput::End),
        }
        let question = self.questions.current().filter(|_| !self.draft_predates_question);
        self.draft_predates_question &= !self.editor.is_empty();
        if !had_draft && !self.editor.is_empty() && !is_asking {
            return Some(UserInput::Typing);
        }
        match entered? {
            UserInput::End if is_asking => {
                self.questions.answer(approval::denied_by_user());
                self.input.has_ended().then_some(UserInput::End)
            }
            UserInput::Line(line) => match question.and_then(|it| it.decide(&line)) {
                Some(verdict) => {
                    let answer_prefix =
                        self.questions.current().map(Question::answer_prefix).unwrap_or_default();
                    self.echo(Style::Dim, &answer_prefix, &line);
                    self.questions.answer(verdict);
                    None
                }
                None if accept == Accept::Answers => {
                    self.screen.note(Style::Asking, "Answer y or n.");
                    None
                }
                None => {
                    self.echo(Style::Strong, MESSAGE_PROMPT, &line);
                    self.editor.remember(&line);
                    Some(UserInput::Line(line))
                }
            },
            other => Some(other),
        }
    }

    /// Moves an entered line from the footer to the scrollback.
    fn echo(&mut self, style: Style, prompt: &str, line: &str) {
        if self.mode == ConsoleMode::Live && !line.trim().is_empty() {
            self.note(style, &format!("{prompt}{line}"));
        }
    }

    /// Draws the footer unless it is too soon, and says whether the next frame is needed.
    fn refresh(&mut self, accept: Accept) -> bool {
        let now = Instant::now();
        if now < self.next_frame && self.screen.has_footer() {
            return true;
        }
        self.next_frame = now + FRAME_INTERVAL;
        self.screen.draw(self.footer(accept));
        self.view.is_animated()
    }

    /// Builds the footer. From the top, it has the answer's last row, the calls, the question and the draft.
    fn footer(&self, accept: Accept) -> Footer {
        let (width, (_, height)) = (terminal::width(), terminal::size());
        let share = (height / 3).max(1);
        let question = self.questions.current();
        let prompt = match (question, accept) {
            (Some(question), _) if !self.draft_predates_question => question.prompt(),
            (_, Accept::AnswersAndMessages) => MESSAGE_PROMPT,
            (_, Accept::Answers) => "",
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
pub(crate) fn print_error(message: &str) {
    print_labelled(Style::Bad, "error", message);
}

/// Prints a warning, when no console is open.
pub(crate) fn warn(message: &str) {
    print_labelled(Style::Asking, "warning", message);
}

/// Prints a line about the program's own progress, when no console is open.
pub(crate) fn inform(message: &str) {
    screen::to_stderr(&format!("{}\n", Style::Dim.paint(message, terminal::has_colour())));
}

fn print_labelled(style: Style, kind: &str, message: &str) {
    let kind = style.paint(&format!("{kind}:"), terminal::has_colour());
    screen::to_stderr(&format!("{kind} {}\n", escape::exact(message)));
}

/// How many columns a chart may take.
pub(crate) fn chart_width() -> usize {
    terminal::size().0.min(120)
}
