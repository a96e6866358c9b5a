//! The model that answers a hedge's second request.
//!
//! A trace holds one reply for each request, so the second request's first token is an estimate: it
//! is drawn from all the first tokens in the same file, as if the two requests were independent.

use std::sync::Mutex;

use headstart::model::{Model, ModelInfo, ReplyStream, Request};

use crate::script::Script;

/// Any fixed seed would do. It makes a replay give the same figures each time.
const SEED: u64 = 1;

/// Writes a script's replies at their own pace, after another reply's first token.
pub(crate) struct Redrawn {
    script: Script,
    dice: Mutex<fastrand::Rng>,
}

impl Redrawn {
    pub(crate) fn new(script: &Script) -> Self {
        Self { script: script.clone(), dice: Mutex::new(fastrand::Rng::with_seed(SEED)) }
    }
}

impl Model for Redrawn {
    fn name(&self) -> &str {
        self.script.name()
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        let mut dice = self.dice.lock().expect("drawing a number does not panic");
        let drawn = dice.choice(self.script.rounds()).map(|round| round.began());
        self.script.stream_again(&request, drawn.unwrap_or_default())
    }
}
