//! What all of an agent's sessions share.

use std::sync::Arc;

use crate::{
    call::Stacks,
    model::Model,
    policy::Policy,
    request::RequestStack,
    schedule::{Dispatch, SharedResources},
    scope::{Budget, Cancel, Limits, TypeMap},
    session::Directory,
    store::DynStore,
    tool::Toolbox,
};

/// An agent's settings, as its builder left them.
pub(crate) struct AgentState {
    pub(crate) name: String,
    pub(crate) model: Arc<dyn Model>,
    pub(crate) system: Option<Arc<str>>,
    pub(crate) tools: Toolbox,
    /// The agents that a tool may hand a session to.
    pub(crate) hand_offs: Vec<Arc<Self>>,
    pub(crate) policy: Arc<Policy>,
    pub(crate) stacks: Stacks,
    pub(crate) dispatch: Dispatch,
    pub(crate) shared_resources: SharedResources,
    pub(crate) requests: RequestStack,
    /// The settings of the features that are on, by type.
    pub(crate) features: TypeMap,
    pub(crate) limits: Limits,
    pub(crate) trace_content: bool,
    pub(crate) store: Option<Arc<dyn DynStore>>,
    pub(crate) directory: Directory,
    /// The application's typed data.
    pub(crate) values: TypeMap,
    pub(crate) budget: Option<Budget>,
    /// Cancelled by a shutdown.
    pub(crate) cancel: Cancel,
}
