//! What a round uploads, and the processor time that it takes, with and without state on the server.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use cpu_time::ThreadTime;
use headstart::{
    Agent, BoxError, Error,
    message::Tokens,
    model::{Anthropic, Model, Responses},
    policy::Hooks,
    tool::{ToolError, tool_fn},
};
use headstart_benches::{Samples, size};
use headstart_sim::{Server, Sim, Turn};
use serde_json::{Value, json};
use tokio::runtime::Builder;

/// The round that is compared with round 10.
const LATE_ROUND: usize = 1000;
const RESULT_BYTES: usize = 2000;

#[derive(Clone, Copy, Debug)]
enum Mode {
    Messages,
    MessagesInAThread,
    Responses,
    ResponsesOverWebSocket,
}

impl Mode {
    const ALL: [Self; 4] =
        [Self::Messages, Self::MessagesInAThread, Self::Responses, Self::ResponsesOverWebSocket];

    fn model(self, server: &Server) -> Result<Arc<dyn Model>, Error> {
        let messages = Anthropic::builder("sim").api_key("dummy").base_url(server.anthropic_url());
        let responses = Responses::builder("sim").api_key("dummy").base_url(server.openai_url());
        Ok(match self {
            Self::Messages => Arc::new(messages.build()?),
            Self::MessagesInAThread => Arc::new(messages.threads(true).build()?),
            Self::Responses => Arc::new(responses.build()?),
            Self::ResponsesOverWebSocket => Arc::new(responses.websocket(true).build()?),
        })
    }
}

pub async fn measure() -> Result<(), BoxError> {
    let round = size(LATE_ROUND, 20);
    for mode in Mode::ALL {
        let sizes = Arc::new(Mutex::new(Vec::new()));
        let server = Server::start(script(round + 10, sizes.clone())).await?;
        let marks = run(mode.model(&server)?).await?;
        let sizes = sizes.lock().expect("not poisoned");
        let time_around = |round: usize| -> Duration {
            let rounds = marks[round - 6..=round + 5].windows(2);
            rounds.map(|pair| pair[1] - pair[0]).collect::<Samples>().median()
        };
        let (early, late) = (time_around(10), time_around(round));
        println!(
            "{mode:?}, round 10 and round {round}: {} and {} bytes; {early:.2?} and {late:.2?} of \
             processor time, ratio {:.2}",
            sizes[9],
            sizes[round - 1],
            late.div_duration_f64(early)
        );
    }
    Ok(())
}

/// A model that makes one call in each round, and notes the size of each request.
fn script(rounds: usize, sizes: Arc<Mutex<Vec<usize>>>) -> Sim {
    let sim = Sim::from_fn(move |conversation| {
        let mut sizes = sizes.lock().expect("not poisoned");
        sizes.push(conversation.body().map_or(0, str::len));
        let turn = match sizes.len() {
            round if round <= rounds => {
                Turn::new().call("read", json!({})).id(format!("call_{round:08}"))
            }
            _ => Turn::new().text("Done."),
        };
        turn.usage(Tokens::new(1, 1))
    });
    sim.with_checks(false).with_log_size(0)
}

/// Runs the agent on a thread of its own, so that the server's work is left out. Returns that
/// thread's processor time before each request.
async fn run(model: Arc<dyn Model>) -> Result<Vec<Duration>, BoxError> {
    let marks = Arc::new(Mutex::new(Vec::new()));
    let in_hook = marks.clone();
    let hooks = Hooks::new().before_request(move |request, _| {
        in_hook.lock().expect("not poisoned").push(ThreadTime::now().as_duration());
        async { Ok(request) }
    });
    let read = tool_fn("read", "Reads a page.", |_: serde_json::Map<String, Value>, _| async {
        Ok::<_, ToolError>("x".repeat(RESULT_BYTES))
    });
    let agent = Agent::builder(model).tool(read).hooks(hooks).max_rounds(u32::MAX).build()?;
    let query = move || -> Result<_, BoxError> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(agent.query("Go.").into_future())?)
    };
    tokio::task::spawn_blocking(query).await??;
    Ok(std::mem::take(&mut *marks.lock().expect("not poisoned")))
}
