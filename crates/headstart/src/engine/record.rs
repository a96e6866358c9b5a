//! Puts a reply and the results of its calls on record.

use super::{
    notes::{self, cut_note, go_on_note, non_answer_note},
    plan::{Action, Ending, Keep, Plan, Reached, Report, after_clean, after_unclean},
    stream::Streamed,
};
use crate::{
    call::{Answer, Dispatcher, not_run},
    context::{Profile, RunContext, RunState},
    event::{CallTiming, EventKind, Stop},
    history::{Deferred, Entry, History, InboxItem, InboxKind, Said, drop_rejected_blocks},
    message::{Block, CallStatus, Message, Notice, Role, ToolResult, VendorRole},
    model::{Assembler, StopReason},
    scope::Cancel,
    util::lock,
};

/// Keeps as much of the reply as the plan says, lets its held calls start if it ended cleanly, and
/// waits for all of them.
pub(super) async fn record(run: &Profile, streamed: Streamed, round: &Cancel) -> Report {
    let Streamed { ending, reply, calls } = streamed;
    let non_answer = match ending {
        Ending::NoAnswer(why) => Some(non_answer_note(why)),
        _ => None,
    };
    let (has_calls, has_cut_call) = (reply.has_calls(), reply.cut_calls().next().is_some());
    let is_clean = matches!(ending, Ending::Stopped(StopReason::Done)) && !has_cut_call;
    let has_words = |(_, block): (usize, Block)| block.as_text().is_some() && !block.is_blank();
    let has_spoken = !is_clean && run.is_spoken() && reply.blocks(true).any(has_words);
    let Plan { keep, tell, next } = if is_clean {
        after_clean(has_calls)
    } else {
        let committed =
            calls.reply.batch.abort().write_started() || calls.reply.stop_reason().is_some();
        after_unclean(ending, Reached { committed, has_spoken, has_calls, has_cut_call })
    };
    let cut = (tell || reply.overrun().is_some()).then(|| cut_note(&reply, &keep));
    let is_continued = has_spoken
        && keep == Keep::BlocksAndOpenText
        && matches!(next, Action::Retry(_) | Action::Continue(_) | Action::Compact(_));
    let note = non_answer.or(cut);
    let note = if is_continued { Some(go_on_note(note)) } else { note };
    if has_spoken {
        keep_refused_words(run, &reply, &keep);
    }
    if let Keep::Nothing(reason) = keep {
        void(run, calls, reason).await;
        if has_spoken {
            let mut words = run.take_early_words();
            words.extend(run.take_words());
            run.session().journal.note(|history| Vec::from_iter(history.saying(words))).await;
        }
        if let Some(note) = note {
            notes::queue(run, note).await;
        }
        return Report::empty(next);
    }
    let text = Some(keep_reply(run, &reply, &keep).await);
    if run.check_stores().is_err() {
        calls.reply.batch.abort();
    } else if is_clean {
        calls.reply.batch.commit();
    }
    let report = Report { is_clean, text, is_continued, ..Report::empty(next) };
    answer_calls(run, calls, round, note, report).await
}

/// Sets aside the spoken text that the plan leaves out of the reply, as it does only after a refusal.
fn keep_refused_words(run: &RunState, reply: &Assembler, keep: &Keep) {
    let kept: Vec<usize> = match keep {
        Keep::Nothing(_) => Vec::new(),
        Keep::Blocks => reply.blocks(false).map(|(index, _)| index).collect(),
        Keep::BlocksAndOpenText | Keep::Turn => return,
    };
    let dropped = reply.blocks(true).filter(|(index, _)| !kept.contains(index));
    let text: String =
        dropped.filter_map(|(_, block)| block.as_text().map(str::to_owned)).collect();
    if !text.trim().is_empty() {
        run.add_refused_words(text);
    }
}

/// In a spoken run, says the answer of a tool that ends the run.
pub(super) async fn say_answer(run: &RunState, text: &str) {
    if !run.is_spoken() || text.trim().is_empty() || run.cancel.wind_down.is_cancelled() {
        return;
    }
    run.emitter.emit(|| EventKind::Said { text: text.to_owned() });
    let mut words = run.take_words();
    words.push(Said::new(run.emitter.run, text));
    run.session().journal.note(|history| Vec::from_iter(history.answering(words))).await;
}

/// Puts the reply on record, and returns its text.
async fn keep_reply(run: &RunState, reply: &Assembler, keep: &Keep) -> String {
    let blocks = reply.blocks(*keep == Keep::BlocksAndOpenText).map(|(_, block)| block);
    let blocks = drop_rejected_blocks(blocks.collect(), *keep == Keep::Turn);
    let text = blocks.iter().filter_map(Block::as_text).collect();
    run.emitter
        .emit(|| EventKind::ReplyKept { reply: Message::new(Role::Assistant, blocks.clone()) });
    let paused = *keep == Keep::Turn && !reply.has_calls();
    let got_nowhere = blocks.is_empty() && *keep != Keep::Blocks;
    // The provider reads the context again after each call that it runs, and reports the sum.
    let is_sum =
        blocks.iter().any(|it| matches!(it.vendor_role(), Some(VendorRole::ServerResult(_))));
    let reported = reply.usage().last().filter(|_| !is_sum).map(|(_, tokens)| tokens.total());
    // Filler can keep its place before a reply that has nothing bound to the request.
    let is_plain = !blocks.is_empty() && blocks.iter().all(|block| block.as_text().is_some());
    let filler = if is_plain { run.take_early_words() } else { Vec::new() };
    let id = run.emitter.run;
    let plan = move |history: &History| {
        // A reply that got nowhere leaves the provider's turn as open as it was.
        let paused = if got_nowhere { history.is_mid_turn() } else { paused };
        let tokens = reported.unwrap_or_else(|| history.tokens_with(&blocks));
        let replied = Entry::Replied { blocks, paused, tokens, run: Some(id) };
        history.saying(filler).into_iter().chain([replied]).collect()
    };
    run.session().journal.note(plan).await;
    text
}

/// Waits for the calls of a reply that is on record, and closes or suspends its round. Adds
/// them to the `report`.
pub(super) async fn answer_calls(
    run: &Profile,
    mut calls: Dispatcher,
    round: &Cancel,
    system_note: Option<InboxItem>,
    mut report: Report,
) -> Report {
    let done = calls.finish().await;
    let denied = calls.reply.stop_reason().map(|reason| Stop::Denied(reason.to_owned()));
    // An interrupt does not take back an approval that has already been asked for.
    let goes_on =
        !round.abort.is_cancelled() || run.session().journal.read(|it| !it.waiting().is_empty());
    let may_suspend = calls.reply.batch.is_committed() && denied.is_none() && goes_on;
    report.has_calls = !done.is_empty();
    let mut results = Vec::with_capacity(done.len());
    let mut deferred = Vec::new();
    let mut others_wait = false;
    for mut call in done {
        let (id, tool) = (call.timing.id.clone(), call.timing.name.clone());
        let is_write = call.timing.effects.as_ref().is_none_or(|it| it.is_write());
        match call.answer {
            Answer::Result(result) => {
                report.has_written |= is_write && result.status == CallStatus::Finished;
                results.push(result);
            }
            Answer::Deferred(input) if may_suspend => {
                deferred.push(Deferred::for_approval(id, tool, input))
            }
            Answer::External(input) if may_suspend => {
                deferred.push(Deferred::for_result(id, tool, input, is_write));
            }
            Answer::BehindDeferred if may_suspend => others_wait = true,
            Answer::Deferred(_) | Answer::External(_) | Answer::BehindDeferred => {
                results.push(answer_not_run(run, &mut call.timing));
            }
        }
        run.emitter.timeline().calls.push(call.timing);
    }
    let suspended = (!deferred.is_empty()).then_some(Stop::Suspended);
    let options = run.options.stored();
    let postponed = std::mem::take(&mut *lock(&calls.reply.postponed));
    let already_postponed = run.session().journal.read(|history| history.postponed.len());
    let filler = run.take_words();
    let plan = move |history: &History| {
        let is_stored = |id: &str| history.round.iter().any(|round| round.results.contains_key(id));
        results.retain(|result| !is_stored(&result.id));
        let mut entries: Vec<Entry> =
            results.into_iter().map(|result| history.finishing(result, &postponed)).collect();
        if deferred.is_empty() {
            entries.push(Entry::Settled {});
        } else {
            entries.extend(history.suspending(deferred, others_wait, options));
        }
        entries.extend(history.saying(filler));
        entries.extend(system_note.map(Entry::Queued));
        entries
    };
    run.session().journal.note(plan).await;
    announce_postponed(run, already_postponed);
    if let Some(stop) = denied.or(suspended) {
        report.next = Action::Stop(stop);
    } else if report.has_calls && !run.agent().policy.hooks.round.is_empty() {
        round.wind_down.run_until_cancelled(Box::pin(run_round_hooks(&calls.reply.run))).await;
    }
    report
}

/// Tells the readers of events of the postponed calls after the first `known`, if they are stored.
fn announce_postponed(run: &RunState, known: usize) {
    let added = run.session().journal.read(|history| history.postponed[known..].to_vec());
    for call in added.iter().filter(|_| run.check_stores().is_ok()) {
        run.emitter.emit(|| EventKind::CallDeferred { call: call.to_pending() });
    }
}

/// Puts what the after-round hooks have to say in the inbox.
async fn run_round_hooks(cx: &RunContext) {
    let run = cx.state();
    for hook in &run.agent().policy.hooks.round {
        match hook.run(cx.clone()).await {
            Ok(Some(notice)) => {
                let data = Notice::new(notice.source(), notice.payload().clone());
                notes::queue(run, InboxItem::new(InboxKind::Quiet, &data)).await;
            }
            Ok(None) => {}
            Err(error) => tracing::warn!(%error, "a hook had nothing to add to the round"),
        }
    }
}

/// Drops an attempt in which no write has started. Returns the tools of the reads that had.
pub(super) async fn void(run: &RunState, mut calls: Dispatcher, reason: String) -> Vec<String> {
    calls.reply.cancel.interrupt();
    let mut ran = Vec::new();
    for mut call in calls.finish().await {
        if !matches!(call.answer, Answer::Result(_)) {
            answer_not_run(run, &mut call.timing);
        }
        ran.extend(call.timing.started.map(|_| call.timing.name.clone()));
        run.emitter.timeline().calls.push(call.timing);
    }
    run.emitter.void_attempt(reason);
    let plan = |history: &History| history.round.iter().map(|_| Entry::Voided {}).collect();
    run.session().journal.note(plan).await;
    ran
}

/// Answers a call that would have waited for an approval or a result, had its round gone on.
fn answer_not_run(run: &RunState, call: &mut CallTiming) -> ToolResult {
    let result = if run.session().journal.read(|history| history.has_started(&call.id)) {
        let text = "The call was handed out to run elsewhere, and the run ended before its result \
                    came. It may have taken effect: check before you repeat it.";
        ToolResult::new(&call.id, CallStatus::MayHaveTakenEffect, text)
    } else {
        not_run(&call.id)
    };
    call.status = Some(result.status);
    run.emitter.emit(|| EventKind::CallFinished {
        result: result.clone(),
        name: call.name.clone(),
        duration: None,
    });
    result
}
