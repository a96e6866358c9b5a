//! Many sessions at once.

use std::time::{Duration, Instant};

use headstart::{Agent, BoxError, message::Tokens, tool};
use headstart_benches::Samples;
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
    let bound = (last_call + TOOL_TIME).max(calls.schedule().end()) + answer.schedule().end();

    let script =
        Sim::from_fn(move |asked| if asked.turns() == 0 { calls.clone() } else { answer.clone() });
    let agent =
        Agent::builder(script.with_checks(false).with_log_size(0)).tool(lookup()).build()?;
    let mut sessions = JoinSet::new();
    for _ in 0..SESSIONS {
        let (agent, start) = (agent.clone(), Instant::now());
        sessions.spawn(async move { agent.session().send("Go.").await.map(|_| start.elapsed()) });
    }
    let times: Samples = sessions.join_all().await.into_iter().collect::<Result<_, _>>()?;
    let [p50, p99] = [0.5, 0.99].map(|q| times.quantile(q).div_duration_f64(bound));
    println!(
        "{SESSIONS} sessions at once: bound {bound:.2?}; median {p50:.3} and p99 {p99:.3} times that"
    );
    Ok(())
}
