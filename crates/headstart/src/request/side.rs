//! Questions on the side, whose replies are read whole.

use std::sync::Arc;

use super::{ModelCall, Retries, Tries};
use crate::{
    context::RunContext,
    error::{Error, ErrorKind},
    model::{Model, Reader, Reply, Request},
};

impl RunContext {
    /// Asks a model one question on the side, as a reviewer or a summariser does. The request passes
    /// the agent's [request layers](crate::AgentBuilder::request_layer), is retried like the run's
    /// own, and counts towards its usage and budgets. It fails if the run is cancelled.
    pub async fn ask(&self, model: impl Model, request: Request) -> Result<Reply, Error> {
        let asking = ModelCall::new(self.clone(), Arc::new(model), request).whole_reply();
        let reply = self.state().cancel.wind_down.run_until_cancelled(asking).await;
        reply.unwrap_or_else(|| Err(Error::new(ErrorKind::Closed, "the run was cancelled")))
    }
}

impl ModelCall {
    /// Like [`RunContext::ask`], but it goes on if the run is cancelled.
    pub(crate) async fn whole_reply(mut self) -> Result<Reply, Error> {
        let retries = Retries::default();
        self.tries = Tries::Side(retries.clone());
        loop {
            let reply = Reply::read_from(Reader::new(self.clone().send().await?)).await;
            match reply {
                Ok(reply) => return Ok(reply),
                Err(error) => retries.back_off(error, &self.cx.state().agent().limits, None)?,
            }
        }
    }
}
