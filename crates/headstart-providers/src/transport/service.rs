//! The tower service below the wires.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures_core::future::BoxFuture;
use headstart_model::{BoxError, Error, internal::wait};
use http::{Request, Response};
use tokio::sync::Mutex;
use tower::{Layer, Service};

use super::{RequestBody, ResponseBody, Secrets, failure};

type ResponseFuture = BoxFuture<'static, Result<Response<ResponseBody>, Error>>;

/// Sends HTTP requests for a model. Clones share their connections and their layers' state.
///
/// A request arrives here complete, with its URL, its headers and its credential. Any status is a
/// good response: the model turns a 429 into an error. A service's error keeps its kind if it is an
/// [`Error`], and any other is a retryable error of kind
/// [`Connection`](headstart_model::ErrorKind::Connection).
///
/// A transport is always ready. A request waits for the service inside it, and that wait does not
/// count as the model's silence.
#[derive(Clone)]
pub struct Transport(Arc<dyn Fn(Request<RequestBody>) -> ResponseFuture + Send + Sync>);

impl Transport {
    /// Sends every request through the application's own HTTP client.
    ///
    /// The client should not follow redirects, which would carry the key elsewhere, and should hand
    /// on each chunk of a response as it arrives.
    ///
    /// ```
    /// use headstart::model::transport::{RequestBody, Transport};
    ///
    /// let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
    /// let transport = Transport::new(tower::service_fn(move |request: http::Request<RequestBody>| {
    ///     let client = client.clone();
    ///     async move {
    ///         let response = client.execute(request.map(reqwest::Body::wrap).try_into()?).await?;
    ///         Ok::<_, reqwest::Error>(http::Response::from(response))
    ///     }
    /// }));
    /// # Ok::<(), reqwest::Error>(())
    /// ```
    pub fn new<S, B>(service: S) -> Self
    where
        S: Service<Request<RequestBody>, Response = Response<B>> + Send + 'static,
        S::Error: Into<BoxError> + Send,
        S::Future: Send,
        B: http_body::Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let service = Arc::new(Mutex::new(service));
        Self::from_fn(move |request| {
            let service = service.clone();
            async move {
                let uri = request.uri().clone();
                let secrets = Secrets::of(&request);
                match wait::call_shared(&service, request).await {
                    Ok(mut response) => {
                        // An error's text may repeat credentials that a layer added. If a transport
                        // further in has noted them, it has seen more of the layers.
                        if !response.status().is_success() {
                            response.extensions_mut().get_or_insert(secrets);
                        }
                        Ok(response.map(ResponseBody::new))
                    }
                    Err(error) => Err(failure::no_response(&uri, error.into())),
                }
            }
        })
    }

    /// Wraps the transport in `layer`, which can be a whole `ServiceBuilder`. The layer that is
    /// added last sees a request first.
    ///
    /// A layer sees the finished request, with its credential. If it signs requests itself, give
    /// the model an empty `api_key`, so that none is read from the environment.
    #[must_use]
    pub fn layer<L, S, B>(self, layer: L) -> Self
    where
        L: Layer<Self, Service = S>,
        S: Service<Request<RequestBody>, Response = Response<B>> + Send + 'static,
        S::Error: Into<BoxError> + Send,
        S::Future: Send,
        B: http_body::Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        Self::new(layer.layer(self))
    }

    pub(super) fn from_fn<F>(
        send: impl Fn(Request<RequestBody>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Response<ResponseBody>, Error>> + Send + 'static,
    {
        Self(Arc::new(move |request| Box::pin(send(request))))
    }

    pub(crate) fn send(&self, request: Request<RequestBody>) -> ResponseFuture {
        (self.0)(request)
    }
}

impl Service<Request<RequestBody>> for Transport {
    type Response = Response<ResponseBody>;
    type Error = Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        self.send(request)
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}
