//! How time grows with the size of a reply and the length of a session.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use cpu_time::ThreadTime;
use headstart::{Agent, BoxError, message::Tokens, model::Anthropic, policy::Hooks};
use headstart_benches::{
    Samples,
    scaling::{Axis, instant, update},
    size,
};
use headstart_sim::{Server, Turn};
use serde_json::json;
use tokio::runtime::Builder;

const REPEAT: usize = 31;
/// The round that is compared with round 10.
const LATE_ROUND: usize = 1000;

pub async fn scaling() -> Result<(), BoxError> {
    for axis in Axis::ALL {
        let (what, small) = axis.describe();
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..size(REPEAT, 1) {
            for (size, times) in [small, small * 10].into_iter().zip(&mut times) {
                let (work, start) = (axis.prepare(size), Instant::now());
                work.await?;
                times.push(start.elapsed());
            }
        }
        let [less, more] = times.map(|times| Samples::from_iter(times).median());
        let ratio = more.div_duration_f64(less);
        println!("{small} and {} {what}: {less:.2?} and {more:.2?}; ratio {ratio:.1}", small * 10);
    }
    Ok(())
}

/// The agent runs on a thread of its own, whose processor time is read before each request. So the
/// scripted server's work is left out.
pub async fn long_session() -> Result<(), BoxError> {
    let round = size(LATE_ROUND, 20);
    for over_http in [false, true] {
        let call =
            Turn::new().call("update", json!({"key": "a", "note": "b"})).usage(Tokens::new(1, 1));
        let script =
            instant(std::iter::repeat_n(call, round + 10).chain([Turn::new().text("Done.")]));
        let server = Server::start(script.clone()).await?;
        let remote =
            Anthropic::builder("scripted").api_key("dummy").base_url(server.anthropic_url());
        let agent =
            if over_http { Agent::builder(remote.build()?) } else { Agent::builder(script) };

        let marks = Arc::new(Mutex::new(Vec::new()));
        let in_hook = marks.clone();
        let hooks = Hooks::new().before_request(move |request, _| {
            in_hook.lock().expect("not poisoned").push(ThreadTime::now().as_duration());
            async { Ok(request) }
        });
        let agent = agent.tool(update("update")).hooks(hooks).max_rounds(u32::MAX).build()?;
        let run = move || -> Result<_, BoxError> {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            Ok(runtime.block_on(agent.query("Go.").into_future())?)
        };
        tokio::task::spawn_blocking(run).await??;

        let marks = marks.lock().expect("not poisoned");
        let around = |round: usize| -> Duration {
            marks[round - 5..=round + 6]
                .windows(2)
                .map(|pair| pair[1] - pair[0])
                .collect::<Samples>()
                .median()
        };
        let (early, late) = (around(10), around(round));
        let (case, ratio) =
            (if over_http { "over HTTP" } else { "in process" }, late.div_duration_f64(early));
        println!(
            "processor time of round 10 and round {round}, {case}: {early:.2?} and {late:.2?}; ratio {ratio:.2}"
        );
    }
    Ok(())
}
