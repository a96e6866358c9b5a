//! Reads the end of a reply beside what was asked for.

use headstart_model::{
    Json, ModelEvent, ReplyStream, StopReason,
    internal::{Sent, tap},
    message::Tokens,
};

/// A reply that is cut before this many tokens has had no room, unless its limit was that low.
const FEW_OUTPUT_TOKENS: u64 = 100;

/// More text than this is more than a few tokens, whatever the server has counted.
const FEW_OUTPUT_BYTES: usize = 1_000;

/// A shorter prompt fills no model's context.
const MIN_FULL_PROMPT_TOKENS: u64 = 2_000;

/// How a reply ends whose stop reason promises a call, and which has none. The runtime asks again.
pub(crate) fn missing_call() -> StopReason {
    StopReason::Other("the server parsed no tool call, though it announced one".to_owned())
}

/// Attaches `sent` to any error, and tells a full context from the output limit, which many servers
/// report alike. `extras` are the fields that the user added to the body.
pub(crate) fn explained(
    reply: ReplyStream,
    mut sent: Sent,
    extras: &[(String, Json)],
) -> ReplyStream {
    sent.users_fields = extras.iter().map(|(name, _)| name.clone()).collect();
    let is_limit = |name: &str| name.starts_with("max_") && name.ends_with("_tokens");
    let users_limit = extras.iter().find(|(name, _)| is_limit(name));
    let limit = users_limit.and_then(|(_, value)| value.decode().ok()).or(sent.max_tokens);
    let few = limit.map_or(FEW_OUTPUT_TOKENS, |limit| FEW_OUTPUT_TOKENS.min(u64::from(limit / 2)));
    let (mut used, mut written) = (Tokens::default(), 0);
    tap(reply, move |item| match item {
        Ok(
            ModelEvent::Text(_, piece)
            | ModelEvent::Thinking(_, piece)
            | ModelEvent::CallInput(_, piece),
        ) => written += piece.len(),
        Ok(ModelEvent::Usage(_, tokens)) => used = *tokens,
        Ok(ModelEvent::End(stop @ StopReason::MaxTokens))
            if used.output < few
                && written < FEW_OUTPUT_BYTES
                && used.prompt() >= MIN_FULL_PROMPT_TOKENS =>
        {
            *stop = StopReason::ContextFull;
        }
        Ok(_) => {}
        Err(error) => *error = error.clone().with_sent(sent.clone()),
    })
}
