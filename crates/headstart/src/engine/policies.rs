//! The round policies. Each keeps its own state, looks at the history or at a round's report, and may
//! put an [`Action`] in the place of what the loop was about to do. None does I/O.

use serde_json::json;

use super::{
    compaction::Compactor,
    notes::loop_note,
    plan::{Action, Ending, Progress, Report},
    stream::Streamed,
};
use crate::{
    context::RunContext,
    error::{Error, ErrorKind},
    event::EventKind,
    history::{History, InboxItem},
    message::{Block, Notice},
    model::{Request, StopReason},
    refusal::{LoopGuard, NonAnswer, Repetition, Rounds, is_unparsed_call},
    request::{ModelCall, Recovery, is_about_the_reply},
    util::clip,
};

/// The points at which a policy is asked. `None` lets the loop go on.
pub(super) trait RoundPolicy {
    fn before_round(&mut self, _: &RunContext) -> Option<Action> {
        None
    }

    /// The request is built, and has not been sent.
    fn before_request(&mut self, _: &ModelCall) -> Option<Action> {
        None
    }

    fn after_round(&mut self, _: &RunContext, _: &Report) -> Option<Action> {
        None
    }

    /// The run is about to end with this answer.
    fn on_answer(&mut self, _: &RunContext, _: &str) -> Option<Action> {
        None
    }
}

#[derive(Default)]
pub(super) struct Policies {
    pub(super) compactor: Compactor,
    non_answers: NonAnswers,
    ending_tools: EndingTools,
    loops: Loops,
    typed_answer: TypedAnswer,
}

impl Policies {
    /// Asks each policy in turn, until one steps in.
    pub(super) fn ask(
        &mut self,
        mut question: impl FnMut(&mut dyn RoundPolicy) -> Option<Action>,
    ) -> Option<Action> {
        let Self { compactor, non_answers, ending_tools, loops, typed_answer } = self;
        let all: [&mut dyn RoundPolicy; 5] =
            [compactor, non_answers, ending_tools, loops, typed_answer];
        for policy in all {
            if let Some(action) = question(policy) {
                return Some(action);
            }
        }
        None
    }

    /// Before a reply is recorded: marks it if it only looks like an answer. It takes the request,
    /// which shares the history's messages, and so must go before they grow.
    pub(super) fn review(
        &mut self,
        cx: &RunContext,
        reply: &mut Streamed,
        request: Request,
        progress: &Progress,
    ) {
        let why = self.non_answers.find(cx, reply, &request, progress);
        self.non_answers.was_silent = why == Some(NonAnswer::Silent);
        if let Some(why) = why {
            reply.ending = Ending::NoAnswer(why);
        }
    }
}

/// Asks again after a reply that is empty, or has a call in its text.
#[derive(Default)]
struct NonAnswers {
    /// Whether the latest reply was [`NonAnswer::Silent`].
    was_silent: bool,
    /// Whether the latest round with calls finished a write.
    has_written: bool,
}

impl NonAnswers {
    fn find(
        &self,
        cx: &RunContext,
        Streamed { ending, reply, .. }: &Streamed,
        request: &Request,
        progress: &Progress,
    ) -> Option<NonAnswer> {
        let run = cx.state();
        run.agent().features.get::<Recovery>()?;
        match ending {
            Ending::Stopped(StopReason::Done) => {}
            Ending::Stopped(StopReason::Other(reason)) if is_unparsed_call(reason) => {
                return Some(NonAnswer::UnparsedCall);
            }
            Ending::Broke(error) if is_about_the_reply(error) => {
                return Some(NonAnswer::UnparsedCall);
            }
            _ => return None,
        }
        // The answer of a paused turn may have come before the pause.
        let is_mid_turn = || run.session().journal.read(History::is_mid_turn);
        if reply.has_calls() || reply.cut_calls().next().is_some() || is_mid_turn() {
            return None;
        }
        let blocks: Vec<Block> = reply.blocks(true).map(|(_, block)| block).collect();
        let why = NonAnswer::find(&blocks, request)?;
        // A fork that gives no answer hands its notice back to the session.
        if run.options.aside && why == NonAnswer::Empty {
            return None;
        }
        // A spoken answer may have broken after its last word.
        if why.has_no_text() && !progress.spoken.is_empty() {
            return None;
        }
        // A write may have been the whole task, such as sending a message, and a run with no prompt
        // may be about a notice that needs no comment.
        let may_be_silent = self.has_written || !run.is_prompted();
        if !why.has_no_text() || !may_be_silent {
            return Some(why);
        }
        let may_ask = !self.was_silent && progress.retries.has_tries(&run.agent().limits);
        may_ask.then_some(NonAnswer::Silent)
    }
}

impl RoundPolicy for NonAnswers {
    fn after_round(&mut self, _: &RunContext, report: &Report) -> Option<Action> {
        if report.has_calls {
            self.has_written = report.has_written;
        }
        None
    }
}

/// Makes the result of a tool that ends the run the answer.
#[derive(Default)]
struct EndingTools {
    /// The call whose result was last taken, so that it is not taken twice.
    taken: Option<String>,
}

impl RoundPolicy for EndingTools {
    fn before_round(&mut self, cx: &RunContext) -> Option<Action> {
        let tools = cx.state().agent().tools.last_known();
        let ends_run = |name: &str| tools.get(name).is_some_and(|tool| tool.parts.ends_run);
        let journal = &cx.state().session().journal;
        let result = journal.read(|history| history.last_success_of(ends_run).cloned())?;
        let is_new = self.taken.replace(result.id.clone()).as_ref() != Some(&result.id);
        is_new.then(|| Action::Answer(result.text()))
    }
}

/// Tells a model that it is in a loop, and ends the run if it goes on.
#[derive(Default)]
struct Loops(Rounds);

impl RoundPolicy for Loops {
    fn after_round(&mut self, cx: &RunContext, report: &Report) -> Option<Action> {
        let run = cx.state();
        let guard = run.agent().features.get::<LoopGuard>()?;
        if !report.is_clean || !matches!(report.next, Action::Ask) {
            return None;
        }
        let journal = &run.session().journal;
        let [reply, results] =
            journal.read(|history| history.before_said_words().last_chunk().cloned())?;
        Some(match self.0.push(guard, &reply, &results)? {
            Repetition::Noticed(times) => {
                let message = format!(
                    "the model has made the same calls with the same results {times} times"
                );
                run.emitter.emit(|| EventKind::Warning { message, is_prompt_cut: false });
                Action::Tell(loop_note(times))
            }
            Repetition::Hopeless(times) => {
                let message = format!(
                    "the model is in a loop: it made the same calls with the same results {times} \
                     times, and went on after it was told"
                );
                Action::Fail(Error::new(ErrorKind::Limit, message))
            }
        })
    }
}

/// Sends an answer back that does not match its schema.
#[derive(Default)]
struct TypedAnswer {
    mismatches: u32,
}

impl RoundPolicy for TypedAnswer {
    fn on_answer(&mut self, cx: &RunContext, text: &str) -> Option<Action> {
        let why = (cx.state().options.answer.as_ref()?.check)(text).err()?;
        let why = clip(&why, 2000);
        self.mismatches += 1;
        if self.mismatches > cx.state().agent().limits.max_retries {
            let message = format!("the answer does not match its schema: {why}");
            return Some(Action::Fail(Error::new(ErrorKind::Json, message)));
        }
        let mut note = InboxItem::system_note(
            "Your answer does not match the schema. Answer again, with JSON only.",
        );
        note.blocks.push(Notice::new("schema_check", json!(why)).to_block());
        Some(Action::Tell(note))
    }
}
