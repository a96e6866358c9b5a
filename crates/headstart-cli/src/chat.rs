//! `headstart chat`: many prompts, and messages typed while the agent works.

use std::{fmt::Write, mem, ops::ControlFlow};

use futures_util::FutureExt;
use headstart::{
    event::{Event, EventKind, Outcome, RunError, RunId},
    message::{Notice, Role, Urgency},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
};

use crate::{
    app::App,
    console::{Accept, Console, Style, UserInput},
    exit::{Failure, Status},
};

const HELP: &str = "\
TEXT          send a message; while the agent works, it is queued
/aside TEXT   ask a question that is answered now, beside the work
/urgent TEXT  stop the current step and have the model read this now
/help         show this
/exit         leave, as Ctrl-D does
Ctrl-C        interrupt the work, or clear the line
Alt-Enter     add a line to the message";

/// Converses until the user leaves or the session is closed.
pub(crate) async fn chat(app: &App, console: &mut Console) -> Result<Status, Failure> {
    let mut events = app.session.subscribe();
    let mut interrupts = signal(SignalKind::interrupt()).map_err(Failure::new)?;
    let mut chat = Chat { app, console, sent: None, status: Status::Done, warned: false };
    chat.greet();
    loop {
        // A script's next line waits for the answer to its last.
        let waits = !chat.console.has_user() && chat.is_busy();
        let accept = if waits { Accept::Answers } else { Accept::AnswersAndMessages };
        let flow = tokio::select! {
            biased;
            event = events.next() => match event {
                Some(event) => ControlFlow::Continue(chat.show(&event).await?),
                None => break,
            },
            _ = interrupts.recv(), if chat.console.has_user() => chat.interrupt(),
            entered = chat.console.next_input(accept) => match entered {
                Some(UserInput::Line(line)) => chat.obey(line.trim_end()).await,
                Some(UserInput::Typing) => {
                    chat.warm_up();
                    ControlFlow::Continue(())
                }
                Some(UserInput::Unreadable(why)) => return Err(Failure::new(why)),
                Some(UserInput::End) => ControlFlow::Break(()),
                None => ControlFlow::Continue(()),
            },
        };
        if flow.is_break() {
            break;
        }
    }
    // Leaving cuts short whatever is under way, and the user should see what that was.
    app.close().await;
    while let Some(event) = events.next().now_or_never().flatten() {
        chat.show(&event).await?;
    }
    Ok(if chat.console.has_user() { Status::Done } else { chat.status })
}

struct Chat<'a> {
    app: &'a App,
    console: &'a mut Console,
    /// The prompt that has not been answered yet.
    sent: Option<(RunId, JoinHandle<Result<Outcome, RunError>>)>,
    /// How the first line that went wrong ended.
    status: Status,
    /// Whether the next Ctrl-C leaves.
    warned: bool,
}

impl Chat<'_> {
    fn greet(&mut self) {
        if self.console.has_user() {
            let greeting = format!("{}. /help lists the commands.", self.app.description);
            self.console.note(Style::Dim, &greeting);
            self.warm_up();
        }
        let resumed = match self.app.session.messages().last() {
            None => return,
            Some(last) if last.role() == Role::Assistant => {
                format!("Resumed. The last answer was:\n{}", last.text())
            }
            Some(_) => "Resumed. The last work is unfinished: send a message to go on.".to_owned(),
        };
        self.console.note(Style::Dim, resumed.trim_end());
    }

    /// Connects while the user types, since an idle connection does not last.
    fn warm_up(&self) {
        if !self.is_busy() {
            self.app.warm_up();
        }
    }

    fn note_status(&mut self, status: Status) {
        if self.status == Status::Done {
            self.status = status;
        }
    }

    fn refuse(&mut self, why: &str) {
        self.console.note(Style::Bad, why);
        self.note_status(Status::Failed);
    }

    fn is_busy(&self) -> bool {
        self.sent.is_some() || self.console.is_working()
    }

    async fn show(&mut self, event: &Event) -> Result<(), Failure> {
        self.console.show(event).map_err(Failure::of_output)?;
        if matches!(event.kind, EventKind::RunFinished { .. })
            && let Some((_, ended)) = self.sent.take_if(|(run, _)| *run == event.run)
        {
            let status = self.app.report.give(&ended.await.map_err(Failure::new)?, self.console);
            self.note_status(status);
        }
        Ok(())
    }

    /// Ctrl-C stops the first that there is of: the run, the draft, the background work, the chat.
    fn interrupt(&mut self) -> ControlFlow<()> {
        let warned = mem::take(&mut self.warned);
        if self.app.session.interrupt().is_some() || self.console.clear_draft() {
            return ControlFlow::Continue(());
        }
        let tasks = self.app.session.tasks();
        if !tasks.is_empty() {
            tasks.iter().for_each(|task| task.cancel());
        } else if warned {
            return ControlFlow::Break(());
        } else {
            self.warned = true;
            self.console.note(Style::Dim, "Press Ctrl-C again, or Ctrl-D, to leave.");
        }
        ControlFlow::Continue(())
    }

    async fn obey(&mut self, line: &str) -> ControlFlow<()> {
        self.warned = false;
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        match (word, rest.trim_start()) {
            ("", "") => {}
            ("/exit" | "/quit", _) => return ControlFlow::Break(()),
            ("/help", _) => self.help(),
            ("/aside" | "/urgent", "") => self.refuse(&format!("Use {word} TEXT.")),
            ("/aside", text) if self.is_busy() => self.post(Notice::user(text).independent()).await,
            ("/urgent", text) if self.is_busy() => self.post(Notice::user(text).urgent()).await,
            // With no work under way there is nothing to go beside, or ahead of.
            ("/aside" | "/urgent", text) => self.send(text),
            _ => match self.app.check_command(line) {
                Err(why) => self.refuse(&format!("{why} /help lists the commands.")),
                Ok(()) if self.is_busy() => self.post(Notice::user(line).regular()).await,
                Ok(()) => self.send(line),
            },
        }
        ControlFlow::Continue(())
    }

    fn help(&mut self) {
        let mut help = HELP.to_owned();
        for skill in self.app.skills.iter().filter(|skill| skill.is_user_invocable()) {
            _ = write!(help, "\n/{:11}  {}", skill.name(), skill.description());
        }
        self.console.note(Style::Plain, &help);
    }

    fn send(&mut self, prompt: &str) {
        let run = self.app.session.send(prompt);
        self.sent = Some((run.id(), tokio::spawn(run.into_future())));
    }

    async fn post(&mut self, notice: Notice) {
        match self.app.session.post(notice).await.map(|receipt| receipt.urgency()) {
            Ok(Urgency::Regular) => {
                self.console.note(Style::Dim, "Queued: the model reads it after this step.");
            }
            Ok(_) => {}
            Err(error) => self.console.note(Style::Bad, &format!("error: {error}")),
        }
    }
}
