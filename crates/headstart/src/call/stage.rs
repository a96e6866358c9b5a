//! The stages of a call as one value.

use std::{convert::Infallible, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};

use super::request::{CompleteCall, Done};
pub(super) use crate::stage::{Next, stage};

/// All the stages as one value that a run can keep. This is the only place where they are boxed.
#[derive(Clone)]
pub(crate) struct Stack(Arc<dyn Fn(CompleteCall) -> BoxFuture<'static, Done> + Send + Sync>);

impl Stack {
    pub(super) fn new(
        service: impl Next<CompleteCall, Output = Result<Done, Infallible>> + Clone + Sync,
    ) -> Self {
        Self(Arc::new(move |call| Box::pin(service.clone().run(call).map(|Ok(done)| done))))
    }

    pub(super) fn run(&self, call: CompleteCall) -> BoxFuture<'static, Done> {
        (self.0)(call)
    }
}
