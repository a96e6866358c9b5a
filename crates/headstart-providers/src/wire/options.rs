//! The settings that the builders of all wires share, and their setters.

use std::{fmt, sync::Arc};

use headstart_model::{Error, ErrorKind, Json};

use crate::transport::{CredentialSource, Secret, Transport};

/// Where and how to connect. [`Endpoint::new`](super::Endpoint::new) checks it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// It can hold a password, or a key in its query.
    pub(crate) base_url: Option<Secret>,
    pub(crate) key: Option<Secret>,
    /// If it is set, `key` is not used.
    pub(crate) credential: Option<CredentialSource>,
    /// A later header replaces an earlier one of the same name, and any of the wire's own.
    pub(crate) headers: Vec<(String, Secret)>,
    /// Extra fields of the body. See [`Object::with_extras`](super::Object::with_extras).
    pub(crate) fields: Vec<(String, Json)>,
    /// `None` gives each model a built-in transport of its own.
    pub(crate) transport: Option<Transport>,
    pub(crate) adapter: Option<Adapter>,
    /// What a 401 adds to its error, if the requests carry no key.
    pub(crate) keyless_advice: Option<String>,
}

/// Wraps a model's transport in the layer that its cloud needs.
#[derive(Clone)]
pub(crate) struct Adapter(pub(crate) Arc<dyn Fn(Transport) -> Transport + Send + Sync>);

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adapter").finish_non_exhaustive()
    }
}

impl Options {
    /// Sets an extra field of the body, in place of any earlier one of that name.
    pub(crate) fn set_field(&mut self, name: String, value: Json) {
        self.fields.retain(|(known, _)| *known != name);
        self.fields.push((name, value));
    }
}

/// The error for an option that is missing or malformed.
pub(crate) fn config(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

/// Writes the setters that every wire's builder has, inside its `impl` block.
///
/// The builder needs the fields `http: Options` and `settings.context_window: Option<u64>`. This is
/// a macro and not a trait, so that a caller has nothing to import.
macro_rules! shared_setters {
    () => {
        /// Gets the key or token from a callback, in place of a fixed one.
        ///
        /// The callback runs before the first request, when its result is about to expire, and
        /// when the server answers 401. That request is then sent once more, on the same
        /// connections. Requests that need a new credential at the same time share one call.
        ///
        /// The callback's error keeps its kind if it is an [`Error`](headstart_model::Error). Any other is of
        /// kind [`Auth`](headstart_model::ErrorKind::Auth), and is not retried.
        ///
        /// A callback that takes over a minute fails the request, which is retried.
        pub fn credential<F>(mut self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
        where
            F: Future<Output = Result<$crate::transport::Credential, headstart_model::BoxError>>
                + Send
                + 'static,
        {
            self.http.credential = Some($crate::transport::CredentialSource::new(callback));
            self
        }

        /// Sets how requests are sent: through a proxy, through layers, or by the application's
        /// own HTTP client.
        pub fn transport(mut self, transport: $crate::transport::Transport) -> Self {
            self.http.transport = Some(transport);
            self
        }

        /// Sets a header, in place of any other of that name.
        pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.http.headers.push((name.into(), $crate::wire::Secret::new(value)));
            self
        }

        /// Sets a top-level field of every request, other than the history, `tools` and `stream`.
        ///
        /// It replaces a field of that name, except that two objects are merged one level deep.
        /// `null` removes the field.
        pub fn body_field(
            mut self,
            name: impl Into<String>,
            value: impl Into<headstart_model::Json>,
        ) -> Self {
            self.http.set_field(name.into(), value.into());
            self
        }

        /// Sets how many tokens fit in the context, in place of any built-in figure, so that a
        /// history is compacted before it is full.
        pub fn context_window(mut self, tokens: u64) -> Self {
            self.settings.context_window = Some(tokens);
            self
        }
    };
}

pub(crate) use shared_setters;
