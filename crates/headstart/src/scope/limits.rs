//! The bounds of an agent. Each is set, and described, on its builder.

use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Limits {
    /// What the timeouts were derived from, if a person waits for the agent.
    pub(crate) patience: Option<Duration>,
    pub(crate) max_rounds: u32,
    pub(crate) max_retries: u32,
    pub(crate) max_retry_delay: Duration,
    pub(crate) silence_timeout: Duration,
    pub(crate) progress_timeout: Duration,
    pub(crate) max_concurrent_calls: usize,
    pub(crate) tool_timeout: Duration,
    pub(crate) layer_timeout: Duration,
    pub(crate) grace_period: Duration,
    pub(crate) max_result_bytes: usize,
    pub(crate) max_tasks: usize,
    pub(crate) task_conflict_timeout: Duration,
    pub(crate) task_wait_timeout: Duration,
    pub(crate) max_depth: usize,
    pub(crate) max_nested_runs: usize,
    pub(crate) inbox_capacity: usize,
    pub(crate) store_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            patience: None,
            max_rounds: 100,
            max_retries: 5,
            max_retry_delay: Duration::from_secs(300),
            silence_timeout: Duration::from_secs(300),
            progress_timeout: Duration::from_secs(900),
            max_concurrent_calls: 64,
            tool_timeout: Duration::from_secs(3600),
            layer_timeout: Duration::from_secs(3600),
            grace_period: Duration::from_secs(30),
            max_result_bytes: 256 << 10,
            max_tasks: 32,
            task_conflict_timeout: Duration::from_secs(30),
            task_wait_timeout: Duration::from_secs(300),
            max_depth: 3,
            max_nested_runs: 64,
            inbox_capacity: 256,
            store_timeout: Duration::from_secs(30),
        }
    }
}
