//! The dispatch modes that are compared.

use std::time::Duration;

use headstart::Dispatch;

pub const MODES: [Dispatch; 4] =
    [Dispatch::EagerReads, Dispatch::Eager, Dispatch::AfterMessage, Dispatch::Sequential];

/// A time for each of [`MODES`].
pub type Times = [Duration; 4];

/// How much of the time under `AfterMessage` is saved by the default, `EagerReads`.
pub fn percent_saved(times: Times) -> f64 {
    let [default, _, after_message, _] = times;
    100.0 * (1.0 - default.div_duration_f64(after_message))
}
