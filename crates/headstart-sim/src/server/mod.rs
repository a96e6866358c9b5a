//! The simulator over HTTP.

mod answer;
mod held;
mod read;
mod respond;
mod socket;
mod websocket;
mod write;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::{AbortHandle, JoinSet},
};

use self::{answer::Backend, held::Held, socket::Socket, websocket::Handover};
use crate::Sim;

/// Room for the burst of connections that opens a load run.
const BACKLOG: u32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(10);

/// Serves a [`Sim`] on a free port of 127.0.0.1, as server-sent events on four wires.
///
/// It also holds conversations for a client that sends only what is new: Anthropic's threads, and
/// Responses over a WebSocket. The script sees the whole conversation either way, and
/// [`Conversation::body`](crate::Conversation::body) has what was really sent.
///
/// A thread needs its beta header, each of its replies can be continued once, and a `continue`
/// request has no `system` or `tools`. A WebSocket can continue only its own latest response, and
/// forgets that after an error.
///
/// Only Anthropic's wire can express every [`Turn`](crate::Turn). On the others, a fallback, a
/// pause, a withdrawn reply or a server call gets status 400, and so does a vendor's block except
/// on Responses.
///
/// It takes any key and any model name, and bodies of up to 32 MiB. Dropping it closes the port and
/// every connection. Do not pause tokio's clock around it: a paused clock jumps ahead whenever the
/// tasks wait for a socket.
///
/// ```
/// use headstart::{message::Message, model::{Anthropic, Model, Reply, Request}};
/// use headstart_sim::{Server, Sim};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), headstart::BoxError> {
/// let server = Server::start(Sim::new(["Hello."])).await?;
/// let model = Anthropic::builder("sim").api_key("dummy").base_url(server.anthropic_url()).build()?;
///
/// let reply = Reply::read(model.stream(Request::new([Message::user("Hi.")]))).await?;
/// assert_eq!(reply.message.text(), "Hello.");
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "the server stops when it is dropped"]
pub struct Server {
    backend: Backend,
    address: SocketAddr,
    connections: Arc<AtomicUsize>,
    task: AbortHandle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wire {
    Anthropic,
    Chat,
    Hermes,
    Responses,
}

impl Server {
    /// Starts serving, on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// If no port on loopback can be opened.
    pub async fn start(sim: Sim) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        let connections = Arc::<AtomicUsize>::default();
        let backend = Backend { sim, held: Held::default() };
        let task =
            tokio::spawn(accept(listener, backend.clone(), connections.clone())).abort_handle();
        Ok(Self { backend, address, connections, task })
    }

    /// The base URL for an Anthropic Messages client.
    pub fn anthropic_url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The base URL for a Chat Completions or Responses client.
    pub fn openai_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// The base URL for a Chat Completions client whose calls are text in the Hermes format.
    pub fn hermes_url(&self) -> String {
        format!("http://{}/hermes/v1", self.address)
    }

    /// Where the server listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The simulator, which holds the requests.
    pub fn sim(&self) -> &Sim {
        &self.backend.sim
    }

    /// Forgets every thread and previous response, as a real server may at any time. A request that
    /// continues one is then rejected, and uses up no turn.
    pub fn forget_conversations(&self) {
        self.backend.held.clear();
    }

    /// How many connections have been accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Owns the connections, so that they end when it does.
async fn accept(listener: TcpListener, backend: Backend, count: Arc<AtomicUsize>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    count.fetch_add(1, Ordering::Relaxed);
                    connections.spawn(serve(stream, backend.clone()));
                }
                // Most likely out of file descriptors, which frees up as connections end.
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn serve(stream: TcpStream, backend: Backend) -> Result<(), headstart::BoxError> {
    stream.set_nodelay(true)?;
    let (socket, disconnector) = Socket::new(stream);
    let handover = Handover::default();
    let service =
        service_fn(|request| respond::respond(request, &backend, disconnector.clone(), &handover));
    http1::Builder::new().serve_connection(TokioIo::new(socket), service).with_upgrades().await?;
    handover.serve(&backend).await
}
