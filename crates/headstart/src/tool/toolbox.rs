//! An agent's tools as they are now: its fixed ones, and those of its toolsets.

use std::sync::{Arc, Mutex};

use super::{DynTool, Toolset, registry::Registry};
use crate::{effects::Effects, error::Error, util::lock};

/// Up to this many tools of toolsets are checked on the spot. More are checked on a blocking
/// thread, and other sessions keep their old tools meanwhile.
const MAX_TOOLS_CHECKED_INLINE: usize = 256;

type ToolList = Arc<[DynTool]>;

pub(crate) struct Toolbox {
    fixed: Arc<Registry>,
    sets: Vec<Arc<dyn Toolset>>,
    latest: Mutex<Option<Arc<Built>>>,
    /// Held while a large registry is built, so that it is built once.
    building: tokio::sync::Mutex<()>,
}

/// A registry, and the toolsets' lists that it was built from.
struct Built {
    registry: Arc<Registry>,
    lists: Vec<ToolList>,
}

impl Built {
    fn new(fixed: &Registry, sets: &[Arc<dyn Toolset>], lists: Vec<ToolList>) -> Arc<Self> {
        let mut registry = fixed.clone();
        for tool in lists.iter().flat_map(|list| list.iter()) {
            if let Err(error) = registry.add(tool) {
                tracing::warn!(%error, "a tool was left out");
            }
        }
        for set in sets {
            for prefix in set.prefixes() {
                if let Some(instructions) = set.instructions(&prefix) {
                    registry.instruct(&prefix, instructions.into());
                }
            }
        }
        Arc::new(Self { registry: Arc::new(registry), lists })
    }

    fn is_from(&self, lists: &[ToolList]) -> bool {
        self.lists.iter().zip(lists).all(|(ours, theirs)| Arc::ptr_eq(ours, theirs))
    }
}

impl Toolbox {
    pub(crate) fn new(tools: &[DynTool], sets: Vec<Arc<dyn Toolset>>) -> Result<Self, Error> {
        let mut fixed = Registry::default();
        for tool in tools {
            fixed.add(tool)?;
        }
        fixed.check_schemas()?;
        let building = tokio::sync::Mutex::default();
        Ok(Self { fixed: Arc::new(fixed), sets, latest: Mutex::default(), building })
    }

    /// The tools for the next round.
    ///
    /// A very large toolset is checked on a blocking thread, for the session that first sees the
    /// change. Meanwhile the others keep the tools they had.
    pub(crate) async fn registry(&self) -> Arc<Registry> {
        if self.sets.is_empty() {
            return self.fixed.clone();
        }
        let lists = self.lists();
        if let Some(registry) = self.built_from(&lists) {
            return registry;
        }
        if lists.iter().map(|list| list.len()).sum::<usize>() <= MAX_TOOLS_CHECKED_INLINE {
            return self.publish(Built::new(&self.fixed, &self.sets, lists));
        }
        let previous = self.latest().map(|built| built.registry.clone());
        let _building = match (self.building.try_lock(), &previous) {
            (Ok(guard), _) => guard,
            (Err(_), Some(previous)) => return previous.clone(),
            (Err(_), None) => self.building.lock().await,
        };
        if let Some(registry) = self.built_from(&lists) {
            return registry;
        }
        let (fixed, sets) = (self.fixed.clone(), self.sets.clone());
        match tokio::task::spawn_blocking(move || Built::new(&fixed, &sets, lists)).await {
            Ok(built) => self.publish(built),
            Err(error) => {
                tracing::warn!(%error, "the changed toolsets were not loaded");
                previous.unwrap_or_else(|| self.fixed.clone())
            }
        }
    }

    /// The tools as they were when they were last asked for.
    pub(crate) fn last_known(&self) -> Arc<Registry> {
        self.latest().map_or_else(|| self.fixed.clone(), |built| built.registry.clone())
    }

    /// The most that all the tools can do together.
    pub(crate) fn max_effects(&self) -> Effects {
        let lists = self.lists();
        let fixed = self.fixed.iter().map(|tool| tool.max_effects());
        let listed = lists.iter().flat_map(|list| list.iter()).map(DynTool::max_effects);
        fixed.chain(listed).fold(Effects::pure(), Effects::and)
    }

    fn lists(&self) -> Vec<ToolList> {
        self.sets.iter().map(|set| set.tools()).collect()
    }

    fn latest(&self) -> Option<Arc<Built>> {
        lock(&self.latest).clone()
    }

    fn built_from(&self, lists: &[ToolList]) -> Option<Arc<Registry>> {
        self.latest().filter(|built| built.is_from(lists)).map(|built| built.registry.clone())
    }

    fn publish(&self, built: Arc<Built>) -> Arc<Registry> {
        // The old tools are the application's, so they are dropped after the lock.
        let _old = lock(&self.latest).replace(built.clone());
        built.registry.clone()
    }
}
