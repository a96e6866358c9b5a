//! How far an admitted call has come on its way to its tool.

use std::sync::{Arc, Mutex, OnceLock};

use super::{
    request::{Origin, ValidCall},
    wording,
};
use crate::{
    context::Call,
    error::BoxError,
    json::Json,
    tool::{Parsed, Registered},
    util::lock,
};

/// A call that may run. It is kept in the call's state and not in the request, which the
/// application's layers may clone, keep or send again.
pub(crate) struct Execution {
    pub(super) tool: Arc<Registered>,
    /// The input that was judged.
    pub(super) input: Json,
    pub(crate) in_background: bool,
    /// Whether the call was deferred, and has been approved since.
    pub(super) was_approved: bool,
    /// Whether the conversation went on meanwhile, so that the call's result will be a notice.
    pub(crate) was_postponed: bool,
    /// The call's phase, and its decoded input until the first try of the tool takes it.
    progress: Mutex<(Phase, Option<Parsed>)>,
    certain_failure: OnceLock<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// The application's outer layers have not passed the call on.
    OuterLayers,
    /// The call is at the gate, or in the application's inner layers.
    InnerLayers,
    /// The tool has been called.
    Tool,
    /// The inner layers kept the call for too long, and its tool is never called.
    Abandoned,
}

impl Execution {
    /// Returns the request for the application's layers too.
    pub(super) fn of(valid: ValidCall) -> (Self, Call) {
        let ValidCall { call, origin, tool, parsed, in_background } = valid;
        let execution = Self {
            tool,
            input: call.input.clone(),
            in_background,
            was_approved: origin.is_approved(),
            was_postponed: origin == Origin::Postponed,
            progress: Mutex::new((Phase::OuterLayers, Arc::into_inner(parsed))),
            certain_failure: OnceLock::new(),
        };
        (execution, call)
    }

    pub(super) fn phase(&self) -> Phase {
        lock(&self.progress).0
    }

    pub(super) fn leave_outer_layers(&self) {
        let (phase, _) = &mut *lock(&self.progress);
        if *phase == Phase::OuterLayers {
            *phase = Phase::InnerLayers;
        }
    }

    /// Begins a try of the tool, and gives it its input. A write gets only one try, so even an inner
    /// layer that retries cannot run it twice.
    pub(super) fn begin_tool(&self, is_write: bool) -> Result<Parsed, BoxError> {
        let parsed = {
            let (phase, parsed) = &mut *lock(&self.progress);
            if *phase == Phase::Abandoned || *phase == Phase::Tool && is_write {
                return Err(self.already_tried());
            }
            *phase = Phase::Tool;
            parsed.take()
        };
        match parsed {
            Some(parsed) => Ok(parsed),
            None => Ok(self.tool.parts.tool.parse(&self.input)?),
        }
    }

    /// Keeps the tool from being called, for this reason. Returns false if it is too late.
    pub(super) fn abandon(&self, reason: &BoxError) -> bool {
        let (phase, _) = &mut *lock(&self.progress);
        if *phase == Phase::Tool {
            return false;
        }
        *phase = Phase::Abandoned;
        self.fail_for_certain(reason.to_string());
        true
    }

    /// Records a failure after which the work is sure not to have been done.
    pub(super) fn fail_for_certain(&self, error: String) {
        self.certain_failure.get_or_init(|| error);
    }

    pub(super) fn has_failed_for_certain(&self) -> bool {
        self.certain_failure.get().is_some()
    }

    /// What a layer gets for calling a write a second time: the first failure, if it is known.
    pub(super) fn already_tried(&self) -> BoxError {
        self.certain_failure.get().map_or(wording::ALREADY_TRIED, String::as_str).into()
    }
}
