//! One pass over the tree, from the likeliest history to the least likely.

use std::{collections::HashMap, sync::Arc};

use super::{
    Tree,
    branch::{Branch, Path},
};
use crate::{
    call,
    context::RunContext,
    message::{Block, CallStatus, Message, Role, ToolSpec},
    read_ahead::{Conversation, Guess, ReadAhead, allowance::Basis, key::Key, replies, table},
    tool::Registry,
};

/// A read that is less likely than this is not started. It is low, because a hit saves a whole
/// call's wait, and a miss costs only a read.
const LEAST_FOR_READS: f64 = 0.08;
/// How many branches one pass visits, and so about how many there are.
const MAX_BRANCHES: usize = 32;
/// How many predictions of one branch are followed.
const MAX_PATHS: usize = 16;

/// A branch, with what the way to it implies.
struct Visit<'a> {
    branch: &'a mut Branch,
    likelihood: f64,
    basis: Basis,
    /// Whether its request may be guessed.
    may_ask: bool,
    /// Whether the loop is about to make its request, so that a guess would gain nothing.
    is_imminent: bool,
}

pub(super) fn walk(Tree { cx, span, tools, root, may_ask }: &mut Tree) {
    let _in_span = span.enter();
    let Some(settings) = ReadAhead::of(cx.state()) else { return };
    // A result that is shown to the model changes the next request in a way that is not foreseen.
    let may_ask = *may_ask && settings.asks_ahead() && table::to_show(cx.state()).is_empty();
    let basis = if root.is_real() { Basis::Prediction } else { Basis::Draft };
    let mut visits =
        vec![Visit { branch: root, likelihood: 1.0, basis, may_ask, is_imminent: false }];
    for _ in 0..MAX_BRANCHES {
        visits.sort_by(|one, other| one.likelihood.total_cmp(&other.likelihood));
        let Some(next) = visits.pop() else { return };
        visit(next, cx, tools, settings, &mut visits);
    }
}

fn visit<'a>(
    Visit { branch, likelihood, basis, may_ask, is_imminent }: Visit<'a>,
    cx: &RunContext,
    tools: &Arc<Registry>,
    settings: &ReadAhead,
    later: &mut Vec<Visit<'a>>,
) {
    let run = cx.state();
    if branch.rounds.saturating_add(run.options.earlier_rounds) >= run.agent().limits.max_rounds {
        return;
    }
    if branch.request.is_none()
        && may_ask
        && !is_imminent
        && let Some(guess) = replies::admit(run, basis, likelihood)
    {
        branch.ask(cx, guess);
    }
    branch.follow_reply();
    let (is_real, has_words, offered) = (branch.is_real(), branch.has_words(), branch.offered());
    let Branch { messages, rounds, paths, .. } = branch;
    let paths =
        paths.get_or_insert_with(|| predict(settings, &Conversation::new(cx, messages, tools)));
    // The loop runs no call of a tool that was not offered, even if the model really makes one.
    if let Some(offered) = &offered {
        paths.retain(|path| is_offered(&path.reply, offered));
    }
    // The loop starts the calls of a real reply itself.
    if !(is_real && paths.iter().any(|path| path.is_known)) {
        start_reads(paths, likelihood, cx, tools);
    }

    for path in paths {
        if has_words && !path.is_known {
            path.next = None;
            continue;
        }
        if path.next.is_none() && likelihood * path.likelihood >= LEAST_FOR_READS / 2.0 {
            let longer =
                results(path, tools).map(|it| [&messages[..], &[path.reply.clone(), it]].concat());
            path.next = longer.map(|it| Box::new(Branch::new(Arc::new(it), *rounds + 1)));
        }
        let Some(next) = &mut path.next else { continue };
        later.push(Visit {
            branch: next,
            likelihood: likelihood * path.likelihood,
            basis: if path.is_known { basis } else { Basis::Prediction },
            // Results must not reach a model that could not have asked for them.
            may_ask: may_ask && offered.is_some(),
            is_imminent: is_real && path.is_known,
        });
    }
}

/// The likeliest predictions, each reply once.
fn predict(settings: &ReadAhead, conversation: &Conversation) -> Vec<Path> {
    let mut predictions = settings.predictions(conversation);
    predictions.sort_by(|one, other| other.likelihood.total_cmp(&one.likelihood));
    let mut paths: Vec<Path> = Vec::new();
    for path in predictions.into_iter().map(Path::predicted) {
        if !path.reads.is_empty() && !paths.iter().any(|it| it.has_same_calls(&path)) {
            paths.push(path);
        }
        if paths.len() == MAX_PATHS {
            break;
        }
    }
    paths
}

fn is_offered(reply: &Message, offered: &[ToolSpec]) -> bool {
    reply.calls().all(|call| offered.iter().any(|tool| tool.name() == call.name))
}

/// Starts each read that is likely enough, counting all the replies that have it.
fn start_reads(paths: &mut [Path], likelihood: f64, cx: &RunContext, tools: &Arc<Registry>) {
    let mut of_call = HashMap::<&Option<Key>, f64>::new();
    let mut to_start = Vec::new();
    for Path { reply, likelihood, is_known, keys, reads, .. } in paths {
        for key in keys.iter() {
            *of_call.entry(key).or_default() += *likelihood;
        }
        for ((call, key), read) in reply.calls().zip(keys.iter()).zip(reads) {
            // What follows a write, or any other call that cannot be guessed, may depend on it.
            if *is_known && tools.get(&call.name).is_none_or(|it| it.parts.read_ahead.is_none()) {
                break;
            }
            if read.is_none() {
                to_start.push((call, key, read));
            }
        }
    }
    for (call, key, read) in to_start {
        if likelihood * of_call[key] >= LEAST_FOR_READS {
            *read = call::start_guess(cx, tools, Guess::new(&call.name, call.input.clone()));
        }
    }
}

/// The results of a path's calls, once all are in, if the loop would go straight on from them.
fn results(path: &Path, tools: &Registry) -> Option<Message> {
    let mut blocks = Vec::new();
    for (call, read) in path.reply.calls().zip(&path.reads) {
        let mut result = read.as_ref()?.result()?.clone();
        let changes_course = !result.loads.is_empty()
            || result.hand_off.is_some()
            || tools.get(&call.name)?.parts.ends_run;
        if result.status != CallStatus::Finished || changes_course {
            return None;
        }
        result.id.clone_from(&call.id);
        blocks.push(Block::Result(result));
    }
    Some(Message::new(Role::User, blocks))
}
