//! What has been learned about each model, so that no refusal is paid for twice.
//!
//! Changes to fields, to the output limit and to tools apply to all of an agent's sessions, unless
//! the error may be about one history.

use std::sync::Mutex;

use super::change::Change;
use crate::{Model, Request, util::lock};

/// How many models are remembered. The one that was learned about longest ago gives way.
const MAX_MODELS: usize = 16;

/// How many changes are remembered for one model. The oldest gives way.
const MAX_CHANGES: usize = 64;

/// A change to requests, and how sure it is that the provider needs it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Adaptation {
    pub(super) change: Change,
    /// A change that was a guess, or that followed a server error, may have been accepted by
    /// chance. It is proven once a request without it has been refused again.
    pub(super) is_proven: bool,
    /// Whether the need lies with the server or the tools, and not with one history.
    pub(super) is_for_all_sessions: bool,
}

/// What is known of one model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Learned {
    pub(super) adaptations: Vec<Adaptation>,
    /// The context window, as a refusal showed it.
    pub(super) window: Option<u64>,
    /// Whether the model has accepted an image or a document.
    pub(super) sees_media: bool,
    /// Whether the user has been told that the server drops part of the prompt.
    pub warned_of_truncation: bool,
}

impl Learned {
    pub(super) fn keep(&mut self, adaptation: Adaptation) {
        if self.adaptations.len() == MAX_CHANGES {
            self.adaptations.remove(0);
        }
        self.adaptations.push(adaptation);
    }

    pub(super) fn lower_window(&mut self, tokens: u64) {
        self.window = Some(self.window.map_or(tokens, |window| window.min(tokens)));
    }

    /// Takes note that a prompt of this size fitted, which corrects a window that is too small.
    pub fn prompt_fitted(&mut self, tokens: u64) {
        self.window = self.window.map(|window| window.max(tokens));
    }

    /// Has the omissions from the history tested again. Once the length is known to be a fault, they
    /// may have helped only by making a request shorter.
    pub(super) fn doubt_omissions(&mut self) {
        use Change::{KeepNewestMedia, OmitMedia, OmitReasoning, OmitVendorData};
        for Adaptation { change, is_proven, .. } in &mut self.adaptations {
            if matches!(change, KeepNewestMedia(_) | OmitMedia(_) | OmitReasoning | OmitVendorData)
            {
                *is_proven = false;
            }
        }
    }

    /// Takes note that the model has accepted an image or a document, so it is not blind after all.
    pub(super) fn accepted_media(&mut self) {
        self.sees_media = true;
        for Adaptation { change, is_proven, .. } in &mut self.adaptations {
            if *change == Change::KeepNewestMedia(0) {
                *is_proven = false;
            }
        }
    }

    /// The model's own context window, or the smaller one that a refusal has shown.
    pub fn context_window(&self, model: &dyn Model) -> Option<u64> {
        self.window.into_iter().chain(model.info().context_window()).min()
    }

    /// Makes the changes that do not depend on a history, for a request on the side.
    pub fn adapt(&self, request: &mut Request) {
        if self.adaptations.is_empty() {
            return;
        }
        let before = request.clone();
        let changes = self.adaptations.iter().map(|adaptation| &adaptation.change);
        for change in changes.filter(|change| change.spares_history()) {
            change.apply(request, &[]);
        }
        *request = std::mem::take(request).adapted_from(before);
    }

    /// The part that the agent's other sessions can start from.
    pub fn for_all_sessions(&self) -> Self {
        let mut adaptations = self.adaptations.clone();
        adaptations.retain(|it| it.is_proven && it.is_for_all_sessions);
        Self { adaptations, ..Self::default() }
    }
}

/// What is known of each model, by its provider and name. It is never stored.
#[derive(Debug, Default)]
pub struct Memory(Mutex<Vec<(&'static str, String, Learned)>>);

impl Memory {
    /// What is known of `model`.
    pub fn get(&self, model: &dyn Model) -> Option<Learned> {
        if lock(&self.0).is_empty() {
            return None;
        }
        let (provider, name) = (model.info().provider(), model.name());
        let models = lock(&self.0);
        let known = models.iter().find(|known| known.0 == provider && known.1 == name);
        known.map(|(_, _, learned)| learned.clone())
    }

    /// Replaces what is known of `model`.
    pub fn set(&self, model: &dyn Model, learned: Learned) {
        let (provider, name) = (model.info().provider(), model.name().to_owned());
        let mut models = lock(&self.0);
        models.retain(|known| known.0 != provider || known.1 != name);
        if models.len() == MAX_MODELS {
            models.remove(0);
        }
        models.push((provider, name, learned));
    }
}
