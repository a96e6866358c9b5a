//! Who may run when, as two tower layers that work in any loop.
//!
//! These are the items of [`headstart_schedule`], whose front page has an example. Depend on that
//! crate if you want only the scheduler.

pub use headstart_schedule::{
    Aborted, Batch, Gate, GateFuture, GateLayer, Order, OrderFuture, OrderLayer,
    ParseDispatchError, Refused, Reservation, Scheduler, SharedResources, Ticket, Ticketed,
    Version,
};
pub(crate) use headstart_schedule::{
    Dispatch,
    runtime::{Hold, Kind, Reason, Waited},
};
