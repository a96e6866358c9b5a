//! A choice among alternatives, learned online: multinomial logistic regression on hashed features,
//! trained with AdaGrad.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::digest::Digest;

const LEARNING_RATE: f32 = 0.2;
/// The bounds of a weight's sum of squared gradients. The upper one keeps every weight able to
/// follow a change in the model's habits.
const SQUARES: (f32, f32) = (0.3, 100.0);
/// An agent has few examples at first, so each new one is learned along with some recent ones.
const REHEARSED: usize = 6;
const MAX_RECENT: usize = 256;

/// One thing that the model might choose.
#[derive(Clone, Debug, Default)]
pub(super) struct Alternative {
    /// The logarithm of its odds before anything is learned.
    pub(super) prior: f32,
    features: Vec<u16>,
}

impl Alternative {
    pub(super) fn add(&mut self, feature: Digest) {
        self.features.push(feature.slot());
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Weights {
    /// Each weight, with its sum of squared gradients.
    by_slot: BTreeMap<u16, (f32, f32)>,
    /// The latest choices, each with the index of what was chosen.
    #[serde(skip)]
    recent: VecDeque<(Vec<Alternative>, usize)>,
    #[serde(skip)]
    rehearsals: usize,
}

impl Weights {
    /// How likely each alternative is.
    pub(super) fn likelihoods(&self, alternatives: &[Alternative]) -> Vec<f32> {
        let weight = |slot: &u16| self.by_slot.get(slot).map_or(0.0, |(weight, _)| *weight);
        let score = |it: &Alternative| it.prior + it.features.iter().map(weight).sum::<f32>();
        let mut scores: Vec<f32> = alternatives.iter().map(score).collect();
        let highest = scores.iter().copied().fold(f32::MIN, f32::max);
        scores.iter_mut().for_each(|score| *score = (*score - highest).exp());
        let total: f32 = scores.iter().sum();
        scores.iter_mut().for_each(|score| *score /= total);
        scores
    }

    pub(super) fn learn(&mut self, alternatives: Vec<Alternative>, chosen: usize) {
        let mut recent = std::mem::take(&mut self.recent);
        for _ in 0..REHEARSED.min(recent.len()) {
            // A stride that is prime spreads the rehearsals, and is the same in every run.
            self.rehearsals = self.rehearsals.wrapping_add(7919);
            let (alternatives, chosen) = &recent[self.rehearsals % recent.len()];
            self.step(alternatives, *chosen);
        }
        self.step(&alternatives, chosen);
        if recent.len() == MAX_RECENT {
            recent.pop_front();
        }
        recent.push_back((alternatives, chosen));
        self.recent = recent;
    }

    fn step(&mut self, alternatives: &[Alternative], chosen: usize) {
        let mut gradients = BTreeMap::<u16, f32>::new();
        for (index, likelihood) in self.likelihoods(alternatives).into_iter().enumerate() {
            let error = f32::from(index == chosen) - likelihood;
            if error.abs() > 0.001 {
                for slot in &alternatives[index].features {
                    *gradients.entry(*slot).or_default() += error;
                }
            }
        }
        for (slot, gradient) in gradients {
            let (weight, squares) = self.by_slot.entry(slot).or_default();
            *squares = (*squares + gradient * gradient).clamp(SQUARES.0, SQUARES.1);
            *weight += LEARNING_RATE * gradient / squares.sqrt();
        }
    }

    /// Raises a feature's weight to at least `least`.
    pub(super) fn raise(&mut self, feature: Digest, least: f32) {
        let (weight, _) = self.by_slot.entry(feature.slot()).or_insert((least, SQUARES.0));
        *weight = weight.max(least);
    }

    /// Whether every weight is one that learning could have led to.
    pub(super) fn is_sound(&self) -> bool {
        self.by_slot.values().all(|(weight, squares)| weight.abs() < 1e6 && *squares >= 0.0)
    }
}
