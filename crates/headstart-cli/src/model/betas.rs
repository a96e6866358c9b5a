//! The betas of Anthropic's API that the program asks for, and does without if they are refused.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use headstart::{
    Error, ErrorKind,
    model::{AnthropicBuilder, Layered, Model, ModelService, Request, ThinkingDisplay},
};
use tower::{ServiceExt, layer::layer_fn, service_fn};

/// Asks for the notes that recent models write between their calls, and keeps the cache when the
/// tools change, unless the server turns out to reject that. Each option needs a beta header, which
/// a gateway may drop or refuse.
pub(super) fn with_betas_if_taken(builder: AnthropicBuilder) -> Result<Layered, Error> {
    let with_notes = builder.clone().thinking_display(ThinkingDisplay::Updates);
    let with_both = with_notes.clone().inline_tool_changes(true).build()?;
    let with_betas = until_rejected(with_both, with_notes.build()?, rejects_only_tool_changes);
    Ok(until_rejected(with_betas, builder.build()?, may_reject_betas))
}

/// Asks `preferred`, until an error `is_rejection` and `plain` takes the same request.
fn until_rejected(
    preferred: impl Model,
    plain: impl Model,
    is_rejection: fn(&Error) -> bool,
) -> Layered {
    let plain = ModelService::new(plain);
    let is_rejected = Arc::new(AtomicBool::new(false));
    let fall_back = layer_fn(move |preferred: ModelService| {
        let (plain, is_rejected) = (plain.clone(), is_rejected.clone());
        service_fn(move |request: Request| {
            let (preferred, plain) = (preferred.clone(), plain.clone());
            let is_rejected = is_rejected.clone();
            async move {
                if is_rejected.load(Relaxed) {
                    return plain.oneshot(request).await;
                }
                match preferred.oneshot(request.clone()).await {
                    Err(error) if is_rejection(&error) => {
                        let reply = plain.oneshot(request).await?;
                        is_rejected.store(true, Relaxed);
                        Ok(reply)
                    }
                    result => result,
                }
            }
        })
    });
    Layered::new(preferred, fall_back)
}

fn rejects_only_tool_changes(error: &Error) -> bool {
    is_rejection_naming(error, &["inline-tools", "system", "tool_addition", "tool_removal"])
        && !is_rejection_naming(error, &["display"])
}

fn may_reject_betas(error: &Error) -> bool {
    is_rejection_naming(error, &["beta", "display", "thinking"])
}

fn is_rejection_naming(error: &Error, words: &[&str]) -> bool {
    let text = error.to_string().to_lowercase();
    let names_them = words.iter().any(|word| text.contains(word));
    error.kind() == ErrorKind::InvalidRequest && names_them
}
