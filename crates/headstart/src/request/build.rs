//! What goes into a turn's request. Building one changes nothing, so it can be done for a history
//! that only may come about.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Mutex},
};

use super::ModelCall;
use crate::{
    context::RunContext,
    error::{Error, ErrorKind},
    message::{Message, ToolSpec},
    model::{Request, ToolChoice},
    policy::Round,
    tool::Registry,
    util::lock,
};

/// How many narrowed registries a run keeps. One round needs at most three.
const MAX_NARROWED: usize = 4;

/// The request that `cx`'s profile makes of `messages`, and the tools that its reply may call.
///
/// `rounds` is how many rounds the run has had by then, and `loaded` names the deferred tools that
/// searches have found. The call gets one attempt, unless its `tries` are changed.
pub(crate) async fn build(
    cx: &RunContext,
    rounds: u32,
    messages: Arc<Vec<Message>>,
    mut loaded: Vec<String>,
) -> Result<(ModelCall, Arc<Registry>), Error> {
    let run = cx.state();
    let (options, hooks) = (&run.options, &run.agent().policy.hooks);
    let mut tools = tools(cx).await;
    let mut round = Round {
        model: run.model().clone(),
        system: run.agent().system.clone(),
        tools: Vec::new(),
        number: rounds.saturating_add(1),
        messages,
    };
    if !hooks.before_round.is_empty() {
        round.tools = tools.catalogue().iter().map(|spec| spec.name().to_owned()).collect();
        for hook in &hooks.before_round {
            round = hook.run((round, cx.clone())).await?;
        }
        if let Some(name) = round.tools.iter().find(|name| tools.get(name).is_none()) {
            let message =
                format!("a round hook chose {name:?}, which is not among the run's tools");
            return Err(Error::new(ErrorKind::Config, message));
        }
        tools = narrow(cx, tools, &round.tools);
    }

    if let ToolChoice::Tool(name) = &options.tool_choice
        && !loaded.contains(name)
    {
        loaded.insert(0, name.clone());
    }
    let offered = tools.offer(round.model.info().searches_tools(), &loaded);
    let mut request = Request::default();
    // Providers reject a blank system prompt.
    request.system = tools.with_instructions(round.system).filter(|text| !text.trim().is_empty());
    request.messages = round.messages;
    request.tools = offered.clone();
    request.tool_choice = match &options.tool_choice {
        // Forcing a call in every round would leave the model no way to answer.
        ToolChoice::Any | ToolChoice::Tool(_) if rounds > 0 => ToolChoice::Auto,
        choice => choice.clone(),
    };
    request.single_call = options.single_call;
    request.max_tokens = options.max_tokens;
    request.output_schema = options.answer.as_ref().map(|answer| answer.schema.clone());
    for hook in &hooks.request {
        request = hook.run((request, cx.clone())).await?;
    }
    if !Arc::ptr_eq(&offered, &request.tools) {
        let (offered, sent) = (names(&offered), names(&request.tools));
        let all = tools.catalogue().iter().map(ToolSpec::name);
        let left = all.filter(|name| sent.contains(name) || !offered.contains(name));
        let left: Vec<String> = left.map(str::to_owned).collect();
        tools = narrow(cx, tools, &left);
    }

    let mut call = ModelCall::new(cx.clone(), round.model, request);
    call.rounds = rounds;
    Ok((call, tools))
}

/// The tools of `cx`'s profile, less those that the run's options leave out.
pub(crate) async fn tools(cx: &RunContext) -> Arc<Registry> {
    let all = cx.state().agent().tools.registry().await;
    match &cx.state().options.tools {
        Some(names) => narrow(cx, all, names),
        None => all,
    }
}

/// Fails if the run's options name tools that it does not have.
pub(crate) async fn check_options(cx: &RunContext) -> Result<(), Error> {
    let (run, tools) = (cx.state(), tools(cx).await);
    if !run.options.tools_are_checked {
        let mut unknown: Vec<&String> = run.options.tools.iter().flatten().collect();
        unknown.retain(|name| tools.get(name).is_none());
        // The choice holds across a hand-off, so it may name a tool of any agent of the team.
        for agent in run.session().agent.team() {
            if !unknown.is_empty() {
                let theirs = agent.tools.registry().await;
                unknown.retain(|name| theirs.get(name).is_none());
            }
        }
        if let Some(name) = unknown.first() {
            return Err(Error::new(ErrorKind::Config, format!("no tool is named {name:?}")));
        }
    }
    let message = match &run.options.tool_choice {
        ToolChoice::Tool(name) if tools.get(name).is_none() => {
            format!("the tool choice names {name:?}, which is not among the tools")
        }
        ToolChoice::Any if tools.catalogue().is_empty() => {
            "the tool choice demands a call, but there are no tools".to_owned()
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Config, message))
}

fn names(tools: &[ToolSpec]) -> HashSet<&str> {
    tools.iter().map(ToolSpec::name).collect()
}

struct Narrowed {
    source: Arc<Registry>,
    names: Vec<String>,
    result: Arc<Registry>,
}

/// The named tools of `source`. A name that a toolset has withdrawn is passed over.
///
/// The run keeps the latest results, so that a tool search does not index the same tools again.
fn narrow(cx: &RunContext, source: Arc<Registry>, names: &[String]) -> Arc<Registry> {
    let cache = cx.state().slots.get::<Mutex<VecDeque<Narrowed>>>();
    let mut cache = lock(&cache);
    let is_same = |known: &Narrowed| Arc::ptr_eq(&known.source, &source) && known.names == names;
    let known = cache.iter().position(is_same).and_then(|at| cache.remove(at));
    let narrowed = known.unwrap_or_else(|| {
        let named: HashSet<&str> = names.iter().map(String::as_str).collect();
        let result = Arc::new(source.filter(|name| named.contains(name)));
        Narrowed { source, names: names.to_vec(), result }
    });
    let result = narrowed.result.clone();
    cache.push_front(narrowed);
    // The tools are the application's, so they are dropped after the lock.
    let _oldest = if cache.len() > MAX_NARROWED { cache.pop_back() } else { None };
    drop(cache);
    result
}
