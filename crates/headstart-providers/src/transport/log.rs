//! Logs requests and responses as they are on the wire.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::stream;
use headstart_model::Error;
use http::{Request, Response};
use tracing::{Level, trace};

use super::{RequestBody, ResponseBody, Secrets, Transport, secrets::ChunkRedactor};

const TARGET: &str = "headstart::wire";

/// Numbers the exchanges of the whole process, whose lines can interleave.
static NEXT_EXCHANGE: AtomicU64 = AtomicU64::new(1);

impl Transport {
    /// Logs each request, and each chunk of its response, as `tracing` events with the target
    /// `headstart::wire` at the level `TRACE`.
    ///
    /// Credentials are hidden, even where the server repeats one. **The conversation is not.**
    ///
    /// What is hidden is the value of each header that was set on the model, and of each header or
    /// query parameter whose name contains `auth`, `cookie`, `key`, `password`, `secret`,
    /// `signature` or `token`. The latter, and a password in the base URL, are also hidden inside
    /// errors and bodies, unless they are under 8 bytes long and so taken for placeholders.
    #[must_use]
    pub fn logged(self) -> Self {
        Self::from_fn(move |request| send_logged(self.clone(), request))
    }
}

async fn send_logged(
    inner: Transport,
    request: Request<RequestBody>,
) -> Result<Response<ResponseBody>, Error> {
    if !tracing::enabled!(target: TARGET, Level::TRACE) {
        return inner.send(request).await;
    }
    let exchange = NEXT_EXCHANGE.fetch_add(1, Relaxed);
    let secrets = Secrets::of(&request);
    trace!(
        target: TARGET,
        exchange,
        method = %request.method(),
        url = %secrets.hide(&request.uri().to_string()),
        headers = ?secrets.hide_headers(request.headers()),
        body = %secrets.hide(&String::from_utf8_lossy(&request.body().to_bytes())),
        "request"
    );
    let response = inner.send(request).await.inspect_err(|error| {
        trace!(target: TARGET, exchange, error = %secrets.hide(&error.to_string()), "no response");
    })?;
    trace!(
        target: TARGET,
        exchange,
        status = response.status().as_u16(),
        version = ?response.version(),
        headers = ?secrets.hide_headers(response.headers()),
        "response"
    );
    Ok(response.map(|body| log_chunks(body, exchange, ChunkRedactor::new(secrets))))
}

fn log_chunks(body: ResponseBody, exchange: u64, redactor: ChunkRedactor) -> ResponseBody {
    let chunks = stream::unfold((body, redactor), move |(mut body, mut redactor)| async move {
        let item = body.chunk().await;
        match &item {
            Ok(Some(chunk)) => {
                trace!(target: TARGET, exchange, text = ?redactor.push(chunk), "chunk")
            }
            Ok(None) => trace!(target: TARGET, exchange, text = ?redactor.finish(), "end"),
            Err(error) => {
                trace!(target: TARGET, exchange, error = %redactor.describe(error), "broken")
            }
        }
        Some((item.transpose()?, (body, redactor)))
    });
    ResponseBody::from_chunks(chunks)
}
