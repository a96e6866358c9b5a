//! Who may run when, as two tower layers. It knows no model and no tool, so it works in any loop.
//!
//! Each call holds a ticket in a [`Scheduler`]'s line, and waits for exactly the earlier calls whose
//! [`Effects`] conflict with its own. It never waits for a later one, so the line
//! cannot deadlock, and the results are those of running the calls one by one.
//!
//! ```
//! use std::time::Duration;
//!
//! use headstart_schedule::{Dispatch, Effects, GateLayer, OrderLayer, Resource, Scheduler};
//! use tokio::task::JoinSet;
//! use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let classify = service_fn(|file: &'static str| async move {
//!     Ok::<_, BoxError>(Effects::writes(Resource::new(file)))
//! });
//! let tools = ServiceBuilder::new()
//!     .layer(OrderLayer::new(classify))
//!     .concurrency_limit(8)
//!     .timeout(Duration::from_secs(30))
//!     .layer(GateLayer::new())
//!     .service_fn(|file: &'static str| async move { Ok::<_, BoxError>(format!("Wrote {file}.")) });
//!
//! let scheduler = Scheduler::new(); // One for each conversation.
//! let batch = scheduler.batch(Dispatch::default()); // One for each reply.
//! let mut calls = JoinSet::new();
//! for file in ["a.txt", "b.txt", "a.txt"] {
//!     // The second call runs beside the first, and the third after it.
//!     calls.spawn(tools.clone().oneshot(batch.reserve().with(file)));
//! }
//! batch.commit(); // The reply has ended cleanly.
//! assert_eq!(calls.join_all().await.into_iter().flatten().count(), 3);
//! # Ok(()) }
//! ```
//!
//! # Why there are two layers
//!
//! [`OrderLayer`] classifies a call and waits for its turn. [`GateLayer`] admits it, and runs the
//! tool in a task of its own, which keeps the call's place. So a timeout between the two answers
//! the caller without letting a conflicting call overlap a write that is still running, and a retry
//! between them repeats a read but never a write.
//!
//! Put limits and timeouts between the two. A concurrency limit outside the [`OrderLayer`] can give
//! its last permit to a later call, which then waits for an earlier one that needs the permit.

mod effects;
mod gate;
mod index;
mod line;
mod locks;
mod mode;
mod order;
mod refused;
mod resource;
mod scheduler;
mod shared;
mod state;
mod sync;
mod ticket;
mod turn;
mod write_log;

pub use self::{
    effects::Effects,
    gate::{Gate, GateFuture, GateLayer},
    mode::{Dispatch, ParseDispatchError},
    order::{Order, OrderFuture, OrderLayer},
    refused::Refused,
    resource::Resource,
    scheduler::{Aborted, Batch, Scheduler},
    shared::SharedResources,
    ticket::{Reservation, Ticket, Ticketed},
    write_log::Version,
};

/// What only the `headstart` runtime uses. Like the methods that are hidden from these docs, it may
/// change in any release.
#[doc(hidden)]
pub mod runtime {
    pub use crate::{
        refused::Reason,
        state::{Kind, Waited},
        ticket::{GatePass, Hold},
    };
}
