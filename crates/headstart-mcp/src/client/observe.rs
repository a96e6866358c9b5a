//! A transport that observes the server's notifications, and the state that it records.
//!
//! rmcp hands each notification to a task of its own, which can lose a race with the answer that
//! follows it on the wire. Here they are seen in order: progress before its result, and a changed
//! list before the result of the call that changed it.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, Mutex, Weak},
};

use headstart::{Error, tool::ToolContext};
use rmcp::{
    RoleClient,
    model::{
        ClientJsonRpcMessage, GetExtensions, GetMeta, JsonRpcMessage, ProgressNotificationParam,
        ProgressToken, ServerJsonRpcMessage, ServerNotification,
    },
    transport::Transport,
};
use tokio::sync::watch;

use super::errors;
use crate::util::{lock, one_line};

/// The state of one connection, shared by its transport, its supervisor and its calls.
#[derive(Default)]
pub(super) struct Signals {
    pub(super) state: watch::Sender<State>,
    listeners: Mutex<HashMap<ProgressToken, ProgressListener>>,
}

#[derive(Default)]
pub(super) struct State {
    /// How many changes to its tools the server has announced.
    pub(super) announced: u64,
    /// How many of those the catalogue reflects.
    pub(super) listed: u64,
    /// Whether an HTTP server has given this client a session id.
    pub(super) has_session_id: bool,
    /// The first sign that the server has gone.
    pub(super) lost: Option<Error>,
    /// The full cause, which the supervisor sets after `lost` or at a shutdown.
    ended: Option<Error>,
}

/// The call that receives a request's progress. It travels in the request's extensions.
#[derive(Clone)]
pub(super) struct ProgressListener(pub(super) Weak<ToolContext>);

impl Signals {
    /// Notes that the tools may have changed.
    pub(super) fn mark_tools_changed(&self) {
        self.state.send_modify(|state| state.announced += 1);
    }

    pub(super) fn mark_has_session_id(&self) {
        self.state.send_if_modified(|state| !mem::replace(&mut state.has_session_id, true));
    }

    pub(super) fn mark_lost(&self, cause: Error) {
        self.state.send_modify(|state| _ = state.lost.get_or_insert(cause));
    }

    pub(super) fn mark_ended(&self, cause: Error) {
        self.state.send_modify(|state| state.ended = Some(cause));
    }

    pub(super) async fn lost(&self) -> Error {
        self.wait(|state| state.lost.clone()).await
    }

    pub(super) async fn ended(&self) -> Error {
        self.wait(|state| state.ended.clone()).await
    }

    /// Waits until `look` finds something in the state.
    pub(super) async fn wait<T>(&self, look: impl Fn(&State) -> Option<T>) -> T {
        let mut state = self.state.subscribe();
        loop {
            if let Some(found) = look(&state.borrow_and_update()) {
                return found;
            }
            // `self` holds the sender, so this cannot fail.
            state.changed().await.ok();
        }
    }

    fn report_progress(&self, progress: &ProgressNotificationParam) {
        let listener = lock(&self.listeners).get(&progress.progress_token).cloned();
        let Some(cx) = listener.and_then(|listener| listener.0.upgrade()) else { return };
        let count = match progress.total {
            Some(total) => format!("{}/{total}", progress.progress),
            None => progress.progress.to_string(),
        };
        cx.progress(match &progress.message {
            Some(message) => format!("{count} {}\n", one_line(message)),
            None => count + "\n",
        });
    }
}

/// Wraps a transport, and records what it receives in [`Signals`].
pub(super) struct Observed<T> {
    inner: T,
    signals: Arc<Signals>,
}

impl<T> Observed<T> {
    pub(super) fn new(inner: T, signals: Arc<Signals>) -> Self {
        Self { inner, signals }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Observed<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(sent) = &message
            && let Some(listener) = sent.request.extensions().get::<ProgressListener>()
            && let Some(token) = sent.request.get_meta().get_progress_token()
        {
            let mut listeners = lock(&self.signals.listeners);
            listeners.retain(|_, listener| listener.0.strong_count() > 0);
            listeners.insert(token, listener.clone());
        }
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.inner.receive().await;
        match &message {
            None => self.signals.mark_lost(errors::connection_closed()),
            Some(JsonRpcMessage::Notification(received)) => match &received.notification {
                ServerNotification::ProgressNotification(note) => {
                    self.signals.report_progress(&note.params)
                }
                ServerNotification::ToolListChangedNotification(_) => {
                    self.signals.mark_tools_changed()
                }
                _ => {}
            },
            Some(_) => {}
        }
        message
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}
