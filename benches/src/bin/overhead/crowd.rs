//! Many sessions at once.

use std::time::{Duration, Instant};

use headstart::{
    Agent, BoxError,
    message::{Message, Tokens},
    model::{Model, Reply, Request},
    tool,
};
use headstart_benches::{Samples, size};
use headstart_sim::{Sim, Turn};
use serde_json::json;
use tokio::task::JoinSet;

const SESSIONS: usize = 10_000;
const TOOL_TIME: Duration = Duration::from_millis(800);

/// Look something up.
#[tool(pure)]
async fn lookup(query: String) -> String {
    tokio::time::sleep(TOOL_TIME).await;
    query
}

pub async fn measure() -> Result<(), BoxError> {
    // One delta for each token, as a hosted model sends them.
    let turn = || {
        let turn = Turn::new().first_token(Duration::from_millis(500));
        turn.tokens_per_second(70.0).delta_size(4).usage(Tokens::new(500, 100))
    };
    let query = json!({"query": "q".repeat(108)});
    let calls = turn()
        .text("Let me look up both of those for you.")
        .call("lookup", query.clone())
        .call("lookup", query);
    let answer = turn().text("word ".repeat(32));
    let last_call = calls.schedule().calls().last().copied().unwrap_or_default();
    let after_reply = (last_call + TOOL_TIME).saturating_sub(calls.schedule().end());
    let bound = calls.schedule().end() + after_reply + answer.schedule().end();

    let script =
        Sim::from_fn(move |asked| if asked.turns() == 0 { calls.clone() } else { answer.clone() });
    let script = script.with_checks(false).with_log_size(0);
    let agent = Agent::builder(script.clone()).tool(lookup()).build()?;
    let session = || {
        let agent = agent.clone();
        async move { Ok(agent.session().send("Go.").await.map(drop)?) }
    };
    // The control reads the same two replies, and sleeps for as long as the last call runs on.
    let control = || {
        let script = script.clone();
        async move {
            let mut messages = vec![Message::user("Go.")];
            let reply = Reply::read(script.stream(Request::new(messages.clone()))).await?;
            tokio::time::sleep(after_reply).await;
            messages.push(reply.message);
            Ok(Reply::read(script.stream(Request::new(messages))).await.map(drop)?)
        }
    };
    wave("sessions at once, in a new process", bound, session).await?;
    wave("sessions at once, again", bound, session).await?;
    wave("bare readers of the same replies", bound, control).await
}

async fn wave<F>(what: &str, bound: Duration, work: impl Fn() -> F) -> Result<(), BoxError>
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    let sessions = size(SESSIONS, 10);
    for _ in 0..sessions {
        let (work, start) = (work(), Instant::now());
        tasks.spawn(async move { work.await.map(|()| start.elapsed()) });
    }
    let times: Samples = tasks.join_all().await.into_iter().collect::<Result<_, _>>()?;
    let [p50, p99] = [0.5, 0.99].map(|q| times.quantile(q).div_duration_f64(bound));
    println!("{sessions} {what}: bound {bound:.2?}; median {p50:.3} and p99 {p99:.3} times that");
    Ok(())
}
