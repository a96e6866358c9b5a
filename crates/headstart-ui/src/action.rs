//! What a client asks for, and the runs that do it.

use std::collections::HashMap;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream, Fuse},
};
use headstart::{
    Error, ErrorKind,
    event::{Event, PendingCall},
    message::{Author, Block, Media, Message},
    policy::Verdict,
    session::{Run, Session},
    tool::{ToolError, ToolOutput},
};
use tokio::sync::mpsc;
use tracing::Instrument;

use crate::{
    transcript::{Exchange, text_of},
    view::View,
};

/// The events of some runs, one run after the other. An error stands for a run that was refused.
pub(crate) type Events = Fuse<BoxStream<'static, Result<Event, Error>>>;

/// The output of a tool that ran in the client, or the text of its error.
pub(crate) type ClientResult = Result<Vec<Block>, String>;

pub(crate) enum Action {
    Send(Vec<Block>),
    /// Sends a prompt in place of the one that follows the `earlier` ones, and of all after that.
    Replace {
        earlier: Vec<String>,
        prompt: Vec<Block>,
    },
    /// Goes on with a suspended reply. It lists calls by their ids.
    Continue {
        decisions: HashMap<String, Verdict>,
        results: HashMap<String, ClientResult>,
    },
}

impl Action {
    /// Whether the client has sent the result of this call.
    pub(crate) fn supplies(&self, call: &PendingCall) -> bool {
        let Self::Continue { results, .. } = self else { return false };
        call.is_external && results.contains_key(&call.id)
    }

    /// Starts the work, and returns its events once the session has accepted it.
    pub(crate) async fn start(
        self,
        view: &View,
        configure: impl Fn(Run) -> Run,
    ) -> Result<Events, Error> {
        let session = &view.session;
        let runs = match self {
            Self::Send(prompt) => vec![send(session, prompt)],
            Self::Replace { earlier, prompt } => {
                if prompt.iter().all(|block| block.as_text().is_some_and(|it| it.trim().is_empty()))
                {
                    return Err(invalid("the prompt is empty"));
                }
                rewind(view, &earlier).await?;
                vec![send(session, prompt)]
            }
            Self::Continue { decisions, results } => go_on(view, decisions, results)?,
        };
        let mut runs = runs.into_iter().map(|run| configure(run).live());
        let Some(first) = runs.next() else {
            return Err(Error::new(
                ErrorKind::NotFound,
                "the request answers no call that is waiting",
            ));
        };
        let later: Vec<Run> = runs.collect();
        let first = first.accepted().await?;
        Ok(first.map(Ok).chain(start_in_turn(later)).boxed().fuse())
    }
}

/// Starts each run once the one before it has been accepted, since a session lets only so many wait.
/// A task does that, so that no answer is lost if the client is slow or goes away.
fn start_in_turn(runs: Vec<Run>) -> BoxStream<'static, Result<Event, Error>> {
    if runs.is_empty() {
        return stream::empty().boxed();
    }
    let (sender, mut receiver) = mpsc::channel(runs.len());
    let starting = async move {
        for run in runs {
            _ = sender.try_send(run.accepted().await);
        }
    };
    tokio::spawn(starting.in_current_span());
    let events = stream::poll_fn(move |cx| receiver.poll_recv(cx)).flat_map(|run| match run {
        Ok(run) => run.map(Ok).boxed(),
        Err(refusal) => stream::iter([Err(refusal.into())]).boxed(),
    });
    events.boxed()
}

fn send(session: &Session, prompt: Vec<Block>) -> Run {
    let mut run = session.send(text_of(&prompt));
    for block in prompt {
        run = match block {
            Block::Image(image) => run.image(image),
            Block::Document(document) => run.document(document),
            _ => run,
        };
    }
    run
}

/// A client repeats what it knows of the other calls too, so only the waiting ones are looked at.
fn go_on(
    view: &View,
    mut decisions: HashMap<String, Verdict>,
    mut results: HashMap<String, ClientResult>,
) -> Result<Vec<Run>, Error> {
    let mut runs = Vec::new();
    for call in view.suspended_calls() {
        let id = &call.id;
        let (run, grant) = if call.is_external {
            let Some(result) = results.remove(id) else { continue };
            let result = result.map(ToolOutput::from).map_err(ToolError::from);
            (view.session.supply(id, result), "run_in_client")
        } else {
            let Some(verdict) = decisions.remove(id) else { continue };
            (view.session.resolve(id, verdict), "allow_approvals")
        };
        if !view.may_answer(&call) {
            let cause =
                format!("this client may not answer call {id}: `View::{grant}` decides that");
            return Err(invalid(cause));
        }
        runs.push(run);
    }
    Ok(runs)
}

/// Removes all that follows the answers to the `earlier` prompts.
async fn rewind(view: &View, earlier: &[String]) -> Result<(), Error> {
    let transcript = view.session.transcript();
    let mut exchanges = Exchange::split(view, &transcript.messages, 0);
    exchanges.retain(|exchange| !exchange.prompt.is_empty());
    // The client still has what a hook took out of a prompt.
    let is_same = |(stored, sent): (&Exchange, &String)| {
        stored.is_rewritten || text_of(&stored.prompt) == *sent
    };
    if exchanges.len() < earlier.len() || !exchanges.iter().zip(earlier).all(is_same) {
        return Err(invalid("the earlier prompts are not those of the session: load it again"));
    }
    let Some(replaced) = exchanges.get(earlier.len()) else { return Ok(()) };
    let before = &transcript.messages[..replaced.position];
    let is_first = transcript.omitted == 0 && before.iter().all(is_greeting);
    if let Some(index) = transcript.index_of(replaced.position) {
        view.session.rewind(index).await?;
    } else if is_first {
        // The summary can only go as a whole, and takes any greeting with it.
        view.session.rewind(0).await?;
        for greeting in before.iter().filter(|message| message.is_said()) {
            view.session.say(greeting.text()).await?;
        }
    } else {
        return Err(invalid("a summary has replaced this prompt: send it as a new one"));
    }
    Ok(())
}

/// Whether the message has only words that the application said, or the runtime's note on those.
fn is_greeting(message: &Message) -> bool {
    let mut authors = message.blocks().iter().map(Block::added_by);
    authors.all(|author| matches!(author, Some(Author::Application | Author::Runtime)))
}

pub(crate) fn verdict(approved: bool, reason: Option<&str>) -> Verdict {
    if approved { Verdict::Allow } else { Verdict::deny(reason.unwrap_or("The user said no.")) }
}

/// The block for a file that the user has attached.
pub(crate) fn attachment(media: Media) -> Block {
    if media.media_type.starts_with("image/") {
        Block::Image(media)
    } else {
        Block::Document(media)
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidRequest, message.into())
}
