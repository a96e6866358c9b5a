//! Messages over a program's standard input and output.

use std::sync::Arc;

use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::{Transport, async_rw::AsyncRwTransport},
};
use tokio::{
    io::{self, AsyncRead, AsyncWriteExt, Sink},
    process::ChildStdin,
    sync::Mutex,
};

use super::exact;

/// rmcp reads the program's output. Its input is written here, with [`exact`] arguments.
pub(super) struct Stdio<R: AsyncRead> {
    output: AsyncRwTransport<RoleClient, R, Sink>,
    input: Arc<Mutex<Option<ChildStdin>>>,
}

impl<R: AsyncRead + Send + Unpin> Stdio<R> {
    pub(super) fn new(output: R, input: ChildStdin) -> Self {
        let input = Arc::new(Mutex::new(Some(input)));
        Self { output: AsyncRwTransport::new(output, io::sink()), input }
    }
}

impl<R: AsyncRead + Send + Unpin> Transport<RoleClient> for Stdio<R> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let input = self.input.clone();
        async move {
            let line = exact::encode(&message)? + "\n";
            match &mut *input.lock().await {
                Some(input) => input.write_all(line.as_bytes()).await,
                None => Err(io::ErrorKind::NotConnected.into()),
            }
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.output.receive().await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.input.lock().await.take();
        Ok(())
    }
}
