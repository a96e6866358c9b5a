//! The builder's bounds on time, size and number.

use std::time::Duration;

use super::AgentBuilder;
use crate::error::{Error, ErrorKind};

macro_rules! limits {
    ($($(#[$doc:meta])+ $name:ident: $type:ty;)+) => {$(
        $(#[$doc])+
        pub fn $name(mut self, limit: $type) -> Self {
            self.limits.$name = limit;
            self
        }
    )+};
}

impl AgentBuilder {
    /// Sets the limits for a person who waits for the answer, as on the telephone or in a chat.
    ///
    /// The run then waits no longer than `limit` for any one thing: the model's next words, a tool,
    /// a layer, a conflicting call or the store. A failed request is tried twice more, each time
    /// after a quarter of `limit` at most. If a rate limit asks for longer, the run fails at once.
    /// Hooks and approvers keep their own timeouts, and background calls have none.
    ///
    /// It replaces what the setters of those limits have set, so call them after it:
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn on_the_phone(agent: headstart::AgentBuilder) -> headstart::AgentBuilder {
    /// agent.patience(Duration::from_secs(4)).tool_timeout(Duration::from_secs(15))
    /// # }
    /// ```
    ///
    /// After a hand-off the new agent's limits apply, so [`build`](Self::build) fails unless each
    /// agent of this one's team has a patience too.
    pub fn patience(mut self, limit: Duration) -> Self {
        self.limits.patience = Some(limit);
        self.max_retries(2)
            .max_retry_delay(limit / 4)
            .silence_timeout(limit)
            .progress_timeout(limit)
            .tool_timeout(limit)
            .layer_timeout(limit)
            .grace_period(limit)
            .task_conflict_timeout(limit)
            .task_wait_timeout(limit)
            .store_timeout(limit)
    }

    limits! {
        /// Sets how many whole replies one run may have, before it fails with
        /// [`Stop::MaxRounds`](crate::event::Stop::MaxRounds). The default is 100.
        max_rounds: u32;
        /// Sets how many retries, cuts, pauses and replies that are no answer may follow one
        /// another without a clean reply between them, before the run fails. Typed answers that do
        /// not match their schema have a count of their own. The default is 5.
        max_retries: u32;
        /// Sets the longest wait before a retry. If the server asks for more, the run fails. The
        /// default is 5 minutes.
        max_retry_delay: Duration;
        /// Sets how long the model may send nothing at all, before the request is retried. The
        /// default is 5 minutes.
        silence_timeout: Duration;
        /// Sets how long the model may send nothing but pings. The request is then retried only
        /// once, since each try may pay for hidden reasoning. It also bounds a wait for a layer of
        /// the model, or for room on a connection. The default is 15 minutes.
        progress_timeout: Duration;
        /// Sets how many calls of one session may run at once. Further ones wait. The default is
        /// 64.
        max_concurrent_calls: usize;
        /// Sets how long a call may run, unless it is in the background. A read then fails, and a
        /// write "may have taken effect". It also bounds the call's classifier and
        /// [`Tool::access`](crate::tool::Tool::access). The default is an hour.
        tool_timeout: Duration;
        /// Sets how long layers may keep a call whose tool is not running, or a request whose reply
        /// has not begun, before it is given up. The default is an hour.
        layer_timeout: Duration;
        /// Sets how long a call waits for a conflicting one that was told to stop and has not,
        /// before it is "not run". Closing a session waits no longer either. The default is 30
        /// seconds.
        grace_period: Duration;
        /// Sets how much text of one result the model reads. Beyond it the head and tail are kept.
        /// The default is 256 KiB.
        max_result_bytes: usize;
        /// Sets how many background calls one session may have at once. A further one fails to
        /// start. The default is 32.
        max_tasks: usize;
        /// Sets how long a call waits for background work that conflicts with it, before it is "not
        /// run". The default is 30 seconds.
        task_conflict_timeout: Duration;
        /// Sets how long a query or a nested run that has its answer waits for the next result of
        /// its background work, before it cancels the rest. The default is 5 minutes.
        task_wait_timeout: Duration;
        /// Sets how deep runs may be nested below this agent's. A call that would go deeper fails.
        /// The default is 3.
        max_depth: usize;
        /// Sets how many nested runs there may be below one of this agent's, at all depths
        /// together. A call that would begin another fails. The default is 64.
        max_nested_runs: usize;
        /// Sets how many notices may wait in one session, and separately how many runs and rewinds.
        /// Adding another fails with [`ErrorKind::Full`]. The default is 256.
        inbox_capacity: usize;
        /// Sets how long the store may take for one operation, or for one part of loading a
        /// journal. The run then fails, and no further write starts. The default is 30 seconds.
        store_timeout: Duration;
    }

    pub(super) fn check_limits(&self) -> Result<(), Error> {
        let counts = [
            ("max_rounds", self.limits.max_rounds as usize),
            ("max_concurrent_calls", self.limits.max_concurrent_calls),
            ("inbox_capacity", self.limits.inbox_capacity),
        ];
        if let Some((name, _)) = counts.into_iter().find(|&(_, count)| count == 0) {
            return Err(Error::new(ErrorKind::Config, format!("`{name}` must be at least 1")));
        }
        let Some(patience) = self.limits.patience else { return Ok(()) };
        if patience.is_zero() {
            return Err(Error::new(ErrorKind::Config, "`patience` must be above 0"));
        }
        if let Some(agent) = self.hand_offs.iter().find(|agent| agent.limits.patience.is_none()) {
            let message = format!(
                "a person waits for {:?} after a hand-off: call `patience` on its builder too",
                agent.name
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }
}
