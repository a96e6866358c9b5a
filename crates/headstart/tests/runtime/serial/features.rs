//! Settings that must change neither what calls do nor when they start, in random combinations.

use fastrand::Rng;
use headstart::{
    AgentBuilder, Resource, ToolService,
    policy::{Hooks, Permissions, Verdict},
    schedule::SharedResources,
    store::MemoryStore,
    tool::Call,
};
use tower::{ServiceExt, layer::layer_fn, limit::ConcurrencyLimitLayer, service_fn};

type Feature = fn(AgentBuilder) -> AgentBuilder;

/// Each with its name. The agent must have a tool named `op`.
const FEATURES: [(&str, Feature); 10] = [
    ("store", |agent| agent.store(MemoryStore::new())),
    ("guard", |agent| agent.hooks(Hooks::new().guard(async |_| Ok(Verdict::Allow)))),
    ("approver", approver),
    ("rewrite hook", |agent| {
        agent.hooks(Hooks::new().rewrite(async |call: Call| Ok(Some(call.input().clone()))))
    }),
    ("after-hook", |agent| agent.hooks(Hooks::new().after_call(async |_, result| Ok(result)))),
    ("layer", |agent| agent.layer(ConcurrencyLimitLayer::new(100))),
    ("inner layer", |agent| agent.inner_layer(ConcurrencyLimitLayer::new(100))),
    ("retried writes", retried_writes),
    ("listed resource", |agent| agent.shared_resources(SharedResources::new([Resource::new("a")]))),
    ("no compaction", |agent| agent.compaction(None)),
];

/// The names of some features. Each is on one time in three.
pub(super) fn draw(dice: &mut Rng) -> Vec<&'static str> {
    FEATURES.iter().map(|(name, _)| *name).filter(|_| dice.u8(..3) == 0).collect()
}

pub(super) fn add(agent: AgentBuilder, names: &[&str]) -> AgentBuilder {
    let chosen = FEATURES.iter().filter(|(name, _)| names.contains(name));
    chosen.fold(agent, |agent, (_, feature)| feature(agent))
}

fn approver(agent: AgentBuilder) -> AgentBuilder {
    let asking = Permissions::default().ask("op".parse().unwrap());
    agent.permissions(asking.approver(async |_| Ok(Verdict::Allow)))
}

/// A layer that sends a failed write again, which the gate must turn back.
fn retried_writes(agent: AgentBuilder) -> AgentBuilder {
    agent.layer(layer_fn(|inner: ToolService| {
        service_fn(move |call: Call| {
            let inner = inner.clone();
            async move {
                match inner.clone().oneshot(call.clone()).await {
                    Err(_) if call.effects().is_write() => inner.oneshot(call).await,
                    response => response,
                }
            }
        })
    }))
}
