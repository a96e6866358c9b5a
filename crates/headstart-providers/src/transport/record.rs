//! Writes each exchange to a file that headstart-sim can replay.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use futures_util::stream;
use headstart_model::{Error, ErrorKind};
use http::{Request, Response};
use serde_json::{Value, json};
use tokio::{
    fs::{DirBuilder, File, OpenOptions},
    io::AsyncWriteExt,
    time::Instant,
};

use super::{RequestBody, ResponseBody, Secrets, Transport, secrets::ChunkRedactor};

/// The request extension that marks a warm-up, which is no turn of the conversation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unrecorded;

impl Transport {
    /// Writes each request and its response to a numbered file in `folder`, with the time at which
    /// each chunk arrived. headstart-sim's `Turn::recorded` reads the folder back as a script.
    ///
    /// The folder is created if need be, and no file in it is replaced. A request whose file cannot
    /// be created fails with [`ErrorKind::Config`], unsent. Warm-ups are not recorded.
    ///
    /// Credentials are hidden, even where the server repeats one. **The conversation is not**, so on
    /// Unix only their owner can read the files.
    ///
    /// # Format
    ///
    /// The files are `0001.jsonl`, `0002.jsonl` and so on. Each line is one JSON object, whose `ms`
    /// is the number of milliseconds since the request was sent.
    ///
    /// | the line describes | its other fields |
    /// |---|---|
    /// | the request | `method`, `url`, `headers`, `body` |
    /// | the head of the response | `status`, `headers` |
    /// | one chunk of the response | `chunk`, as text |
    /// | a failure | `error` |
    #[must_use]
    pub fn recorded(self, folder: impl Into<PathBuf>) -> Self {
        let next_number = AtomicU64::new(1);
        let recorder = Arc::new(Recorder { inner: self, folder: folder.into(), next_number });
        Self::from_fn(move |request| {
            let recorder = recorder.clone();
            async move { recorder.send(request).await }
        })
    }
}

struct Recorder {
    inner: Transport,
    folder: PathBuf,
    next_number: AtomicU64,
}

impl Recorder {
    async fn send(&self, request: Request<RequestBody>) -> Result<Response<ResponseBody>, Error> {
        if request.extensions().get::<Unrecorded>().is_some() {
            return self.inner.send(request).await;
        }
        let file = self.create_file().await.map_err(|error| {
            let message = format!("cannot record in {}: {error}", self.folder.display());
            Error::new(ErrorKind::Config, message).with_source(error)
        })?;
        let mut file = ExchangeFile { file: Some(file), sent: Instant::now() };
        let secrets = Secrets::of(&request);
        let line = json!({
            "method": request.method().as_str(),
            "url": secrets.hide(&request.uri().to_string()),
            "headers": secrets.hide_headers(request.headers()),
            "body": secrets.hide(&String::from_utf8_lossy(&request.body().to_bytes())),
        });
        file.write(line).await;

        file.sent = Instant::now();
        match self.inner.send(request).await {
            Ok(response) => {
                let headers = secrets.hide_headers(response.headers());
                file.write(json!({ "status": response.status().as_u16(), "headers": headers }))
                    .await;
                Ok(response.map(|body| record_chunks(body, file, ChunkRedactor::new(secrets))))
            }
            Err(error) => {
                file.write(json!({ "error": secrets.hide(&error.to_string()) })).await;
                Err(error)
            }
        }
    }

    /// Creates the file with the next number that is free.
    async fn create_file(&self) -> io::Result<File> {
        let mut folder = DirBuilder::new();
        #[cfg(unix)]
        folder.mode(0o700);
        folder.recursive(true).create(&self.folder).await?;
        let mut options = OpenOptions::new();
        options.write(true).create_new(true);
        #[cfg(unix)]
        options.mode(0o600);
        loop {
            let number = self.next_number.fetch_add(1, Relaxed);
            match options.open(self.folder.join(format!("{number:04}.jsonl"))).await {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => return result,
            }
        }
    }
}

/// Writes each chunk before it hands it on, so that a reply is on record once it has been read.
fn record_chunks(body: ResponseBody, file: ExchangeFile, redactor: ChunkRedactor) -> ResponseBody {
    let state = (body, file, redactor);
    let chunks = stream::unfold(state, |(mut body, mut file, mut redactor)| async {
        let item = body.chunk().await;
        let text = match &item {
            Ok(Some(chunk)) => redactor.push(chunk),
            Ok(None) | Err(_) => redactor.finish(),
        };
        if !text.is_empty() {
            file.write(json!({ "chunk": text })).await;
        }
        if let Err(error) = &item {
            file.write(json!({ "error": redactor.describe(error) })).await;
        }
        Some((item.transpose()?, (body, file, redactor)))
    });
    ResponseBody::from_chunks(chunks)
}

struct ExchangeFile {
    /// `None` once a write has failed.
    file: Option<File>,
    sent: Instant,
}

impl ExchangeFile {
    /// Adds a line, stamped with the milliseconds since the request was sent.
    ///
    /// A failure ends the recording but not the reply, which has been paid for.
    async fn write(&mut self, mut line: Value) {
        let Some(file) = &mut self.file else { return };
        line["ms"] = (self.sent.elapsed().as_micros() as f64 / 1e3).into();
        let written = async {
            file.write_all(format!("{line}\n").as_bytes()).await?;
            file.flush().await
        };
        if let Err(error) = written.await {
            tracing::warn!(%error, "the rest of this reply is not recorded");
            self.file = None;
        }
    }
}
