//! Reads one reply, and hands each call over the instant it is complete.
//!
//! The reader never waits for a tool, a hook, an approval or a reader of events.

use std::sync::Arc;

use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{
    notes::{self, withdrawn_note},
    plan::Ending,
    record::void,
};
use crate::{
    call::{Dispatcher, Origin},
    context::{ReplyState, RunContext, RunState},
    event::EventKind,
    message::Block,
    model::{Assembler, Reader, ReplyStream, Step, take_over},
    scope::Cancel,
    tool::Registry,
};

/// A reply whose stream is closed, and whose calls may still be running.
pub(super) struct Streamed {
    pub(super) ending: Ending,
    pub(super) reply: Assembler,
    pub(super) calls: Dispatcher,
}

pub(super) async fn read(
    cx: &RunContext,
    model: &str,
    events: ReplyStream,
    tools: &Arc<Registry>,
    round: &Cancel,
) -> Streamed {
    let run = cx.state();
    let journal = &run.session().journal;
    let begin_attempt = || {
        // The stack has begun it, unless a layer has answered in the model's place.
        run.emitter.begin_attempt(model);
        Dispatcher::new(cx, tools.clone(), round)
    };
    let mut reader = Reader::new(events);
    let mut calls = begin_attempt();
    let (mut has_content, mut has_words) = (false, false);
    let mut closing = watch_closing(&calls);
    let is_taken = |id: &str| journal.read(|history| history.knows_call(id));
    let ending = loop {
        // A withdrawn call has closed the gate, but a fallback may still save the reply.
        let withdrawn = reader.assembler().is_withdrawn();
        let step = tokio::select! {
            biased;
            _ = closing.next(), if !withdrawn => break Ending::Halted,
            () = round.wind_down.cancelled(), if withdrawn => break Ending::Halted,
            step = reader.next(is_taken) => step,
        };
        let reply = reader.assembler();
        match step {
            Ok(Step::End(stop)) => break Ending::Stopped(stop),
            Ok(Step::Fallback(..) | Step::Withdrawn)
                if calls.reply.batch.abort().write_started() =>
            {
                break Ending::TakenBack;
            }
            Ok(Step::Fallback(..) | Step::Withdrawn) if calls.reply.stop_reason().is_some() => {
                break Ending::Halted;
            }
            Ok(Step::Fallback(index, block)) => {
                run.emitter.end_attempt();
                drop_calls(run, calls).await;
                (calls, has_content) = (begin_attempt(), false);
                closing = watch_closing(&calls);
                take_over(reply, index, *block);
                reply.blocks(false).for_each(|(index, block)| repeat(&calls.reply, index, block));
            }
            Ok(step) => {
                if !std::mem::replace(&mut has_content, true) {
                    run.emitter.first_content();
                }
                if !has_words && matches!(&step, Step::Text(_, text) if !text.trim().is_empty()) {
                    has_words = true;
                    run.emitter.first_word();
                    run.begin_speaking();
                }
                pass_on(run, step, &mut calls, reply);
            }
            Err(error) => {
                calls.reply.batch.abort();
                break Ending::Broke(error);
            }
        }
    };
    run.emitter.end_attempt();
    let mut reply = reader.close();
    // One event can make several steps, and every call that it completed needs an answer.
    while let Some(step) = reply.pop() {
        pass_on(run, step, &mut calls, &mut reply);
    }
    Streamed { ending, reply, calls }
}

fn pass_on(run: &RunState, step: Step, calls: &mut Dispatcher, reply: &mut Assembler) {
    match step {
        Step::Text(index, text) => run.emitter.emit(|| EventKind::TextDelta { index, text }),
        Step::Thinking(index, text) => {
            run.emitter.emit(|| EventKind::ThinkingDelta { index, text })
        }
        Step::Block(index, block) => complete_block(&calls.reply, index, *block),
        Step::Opened(index, call) => {
            run.emitter.emit(|| EventKind::CallOpened {
                index,
                id: call.id.clone(),
                name: call.name.clone(),
            });
            if calls.open(index, &call.id, call.name) {
                reply.watch(index);
            }
        }
        Step::Input(index, text) => {
            run.emitter.emit(|| EventKind::InputDelta { index, text });
        }
        Step::Field(index, name, value) => calls.field(index, name, value),
        Step::Complete(index, call, invalid) => {
            let call = *call;
            calls.reply.draft(index, || Block::Call(call.clone()));
            calls.complete(index, call, invalid.map_or(Origin::New, Origin::Malformed));
        }
        Step::AnsweredBy(model) => run.emitter.emit(|| EventKind::AnsweredBy { model }),
        Step::Withdrawn | Step::Fallback(..) | Step::End(_) => {}
    }
}

fn complete_block(reply: &ReplyState, index: usize, block: Block) {
    reply.draft(index, || block.clone());
    reply.run.state().emitter.emit(|| EventKind::BlockComplete { index, block });
}

/// Shows a block again that has outlived a void attempt. Spoken text was never taken back.
fn repeat(reply: &ReplyState, index: usize, block: Block) {
    if let Some(text) = block.as_text().filter(|_| !reply.run.state().is_spoken()) {
        reply.run.state().emitter.emit(|| EventKind::TextDelta { index, text: text.to_owned() });
    }
    complete_block(reply, index, block);
}

/// Voids the attempt before a fallback. The reply goes on, so the model is told what it lost.
async fn drop_calls(run: &RunState, calls: Dispatcher) {
    let ran = void(run, calls, "another model took over the reply".to_owned()).await;
    if !ran.is_empty() {
        notes::queue(run, withdrawn_note(&ran)).await;
    }
}

/// Yields once, when no more of the reply's calls may start.
///
/// `FuturesUnordered` polls the wait only after it has been woken. Polling it for every delta of the
/// reply would take two locks each time.
fn watch_closing(calls: &Dispatcher) -> FuturesUnordered<impl Future<Output = ()> + use<>> {
    let reply = calls.reply.clone();
    FuturesUnordered::from_iter([async move { reply.closed().await }])
}
