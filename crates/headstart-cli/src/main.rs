//! The `headstart` program: a coding agent, a chat, a demo and the replay of traces.

mod agent;
mod app;
mod args;
mod chat;
mod check;
mod console;
mod demo;
mod exit;
mod logging;
mod model;
mod piped;
mod prompt;
mod record;
mod replay;
mod report;
mod rules;
mod run;
mod session;
mod sign_in;
mod text;

use std::{process::ExitCode, time::Duration};

use clap::Parser;
use tokio::{
    runtime::{Handle, Runtime},
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    app::App,
    args::{Command, Options},
    console::{Console, ConsoleMode},
    exit::{Failure, Signals, Status},
};

/// How long the console, and then the runtime's threads, get to finish once the work is over.
const LAST_WORDS: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    let command = Command::parse();
    let ended = Runtime::new().map_err(Failure::new).and_then(|runtime| {
        let ended = runtime.block_on(execute(command));
        // This drops every task, which kills any process that one of them still holds.
        runtime.shutdown_timeout(LAST_WORDS);
        ended
    });
    let status = ended.unwrap_or_else(|failure| {
        failure.message.iter().for_each(|message| console::print_error(message));
        failure.status
    });
    status.exit()
}

async fn execute(command: Command) -> Result<Status, Failure> {
    let mode = ConsoleMode::detect(logging::start()?);
    match command {
        Command::Demo => demo::show(console::chart_width().min(80)).await,
        Command::Run { prompt, stdin, mut options } => {
            session::find_latest(&mut options)?;
            let (prompt, piped) = run::prompt(prompt, stdin, options.session.as_deref())?;
            let status = serve(Work::Run(prompt), options, mode).await?;
            if status == Status::Done {
                piped.check_nothing_came_late()?;
            }
            Ok(status)
        }
        Command::Chat(mut options) => {
            session::find_latest(&mut options)?;
            let default_file = session::store_by_default(&mut options);
            let ended = serve(Work::Chat, options, mode).await;
            if mode.has_user() && default_file.is_some_and(|file| file.exists()) {
                console::inform("The chat is stored. --continue resumes it.");
            }
            ended
        }
        Command::Check(options) => check::run(&options).await,
        Command::Replay { paths, json } => replay::show(paths, json).await,
    }
}

enum Work {
    Run(Option<String>),
    Chat,
}

/// Starts the agent, does the work, and ends every child process however the work ends.
async fn serve(work: Work, mut options: Options, mode: ConsoleMode) -> Result<Status, Failure> {
    let mut signals = Signals::catch().map_err(Failure::new)?;
    let (approver, mut questions) = console::approvals(mode);
    let app = tokio::select! {
        app = App::start(&mut options, approver.clone()) => app?,
        status = signals.next() => return Ok(status),
        never = questions.print_notes() => match never {},
    };
    if matches!(work, Work::Chat) && mode.has_user() {
        signals.ignore_interrupts();
    }

    // The console has a thread to itself, because a write blocks for as long as its reader likes.
    let (json, its_app) = (options.json, app.clone());
    let mut console = spawn_blocking(move || {
        Handle::current().block_on(async {
            let mut console = Console::open(mode, json, questions).map_err(Failure::new)?;
            match work {
                Work::Run(prompt) => run::run(&its_app, &mut console, prompt).await,
                Work::Chat => chat::chat(&its_app, &mut console).await,
            }
        })
    });
    let ended = tokio::select! {
        ended = &mut console => {
            app.close().await;
            ended.map_err(Failure::new).flatten()
        }
        status = signals.next() => {
            app.close().await;
            _ = timeout(LAST_WORDS, console).await;
            Ok(status)
        }
    };
    app.report.save_record()?;
    if matches!(ended, Ok(Status::Done)) && approver.has_lacked_a_user() {
        let message = "a call needed approval, and there was no terminal to ask on. Grant it with \
                       --allow or --permission-mode";
        return Err(Failure { status: Status::Unapproved, message: Some(message.to_owned()) });
    }
    ended
}
