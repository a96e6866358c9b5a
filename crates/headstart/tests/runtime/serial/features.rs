//! Settings that must change neither what calls do nor when they start, in random combinations.

use fastrand::Rng;
use headstart::{
    AgentBuilder, ToolService,
    policy::{Hooks, Permissions, Verdict},
    schedule::SharedResources,
    store::MemoryStore,
    tool::Call,
};
use tower::{ServiceExt, layer::layer_fn, limit::ConcurrencyLimitLayer, service_fn};

#[derive(Clone, Copy, Debug)]
pub(super) enum Feature {
    Store,
    Guard,
    Approver,
    RewriteHook,
    AfterHook,
    Layer,
    InnerLayer,
    /// A layer that sends a failed write again, which the gate must turn back.
    RetriedWrites,
    ListedResources,
    NoCompaction,
}

impl Feature {
    /// Each feature is on one time in three.
    pub(super) fn draw(dice: &mut Rng) -> Vec<Self> {
        use Feature::*;
        let all = [
            Store,
            Guard,
            Approver,
            RewriteHook,
            AfterHook,
            Layer,
            InnerLayer,
            RetriedWrites,
            ListedResources,
            NoCompaction,
        ];
        all.into_iter().filter(|_| dice.u8(..3) == 0).collect()
    }

    /// The agent must have a tool named `op`.
    pub(super) fn add_to(self, agent: AgentBuilder) -> AgentBuilder {
        match self {
            Self::Store => agent.store(MemoryStore::new()),
            Self::Guard => agent.hooks(Hooks::new().guard(async |_| Ok(Verdict::Allow))),
            Self::Approver => {
                let asking = Permissions::default().ask("op".parse().unwrap());
                agent.permissions(asking.approver(async |_| Ok(Verdict::Allow)))
            }
            Self::RewriteHook => {
                agent.hooks(Hooks::new().rewrite(async |call: Call| Ok(Some(call.input().clone()))))
            }
            Self::AfterHook => agent.hooks(Hooks::new().after_call(async |_, result| Ok(result))),
            Self::Layer => agent.layer(ConcurrencyLimitLayer::new(100)),
            Self::InnerLayer => agent.inner_layer(ConcurrencyLimitLayer::new(100)),
            Self::RetriedWrites => agent.layer(layer_fn(|inner: ToolService| {
                service_fn(move |call: Call| {
                    let inner = inner.clone();
                    async move {
                        match inner.clone().oneshot(call.clone()).await {
                            Err(_) if call.effects().is_write() => inner.oneshot(call).await,
                            response => response,
                        }
                    }
                })
            })),
            Self::ListedResources => {
                agent.shared_resources(SharedResources::new([headstart::Resource::new("a")]))
            }
            Self::NoCompaction => agent.compaction(None),
        }
    }
}
