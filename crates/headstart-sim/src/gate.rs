//! A point at which a reply waits for the test.

use tokio::sync::watch;

/// Holds a reply until the test opens it, which proves order without any timing.
///
/// Clones are the same gate. It can hold any number of replies, and once open it stays open. Time
/// spent at a gate delays the rest of the reply by as much.
///
/// ```
/// use headstart::{message::Message, model::{Model, Reply, Request}};
/// use headstart_sim::{Gate, Sim, Turn};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), headstart::BoxError> {
/// let gate = Gate::new();
/// let sim = Sim::new([Turn::new().text("One").gate(&gate).text(" two")]);
/// let reply = tokio::spawn(Reply::read(sim.stream(Request::new([Message::user("Count.")]))));
///
/// gate.reached().await;
/// assert!(!reply.is_finished());
/// gate.open();
/// assert_eq!(reply.await??.message.text(), "One two");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    reached: bool,
    open: bool,
}

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets every reply through, now and later.
    pub fn open(&self) {
        self.0.send_modify(|state| state.open = true);
    }

    /// Waits until a reply has sent everything that comes before the gate.
    pub async fn reached(&self) {
        self.until(|state| state.reached).await;
    }

    /// Whether a reply has come as far as the gate.
    pub fn is_reached(&self) -> bool {
        self.0.borrow().reached
    }

    /// Arrives, and waits to be let through. Returns whether the gate was closed on arrival.
    pub(crate) async fn pass(&self) -> bool {
        let closed = !self.0.borrow().open;
        self.0.send_modify(|state| state.reached = true);
        self.until(|state| state.open).await;
        closed
    }

    async fn until(&self, ready: impl FnMut(&State) -> bool) {
        // `self` is a sender, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(ready).await;
    }
}
