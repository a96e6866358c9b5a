//! Holds thousands of conversations at once in `support_service`, and reports its memory. Linux only.
//!
//! ```sh
//! just load [CONVERSATIONS [WAVES]]
//! ```
//!
//! It starts the service that lies beside it, on loopback with the scripted model and a temporary
//! folder. Each conversation asks for one cent back, has that approved, and reads its history.
//! If a slow machine cannot begin them all before the first replies, raise `SCRIPT_PACE_MS`.

use std::{
    collections::BTreeMap,
    env, fs,
    process::Stdio,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use headstart::BoxError;
use reqwest::{Client, Response};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    sync::Semaphore,
    time::{Instant, sleep},
};

const MAX_CONVERSATIONS: usize = 20_000;
const MAX_WAVES: usize = 10;
/// The time that each reply takes, which must be enough for every conversation to begin.
const PACE_MS: &str = "20000";
/// Idle threads end after ten seconds, and jemalloc takes ten more to give back what they freed.
const REST: Duration = Duration::from_secs(25);

struct Load {
    url: String,
    client: Client,
    /// Keeps the connections that are being made within the listener's backlog.
    door: Semaphore,
    running: AtomicUsize,
    most: AtomicUsize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let count = argument(1, "CONVERSATIONS", 5000, MAX_CONVERSATIONS)?;
    let waves = argument(2, "WAVES", 2, MAX_WAVES)?;
    check_file_limit(count)?;

    let (program, folder) =
        (env::current_exe()?.with_file_name("support_service"), tempfile::tempdir()?);
    let mut service = Command::new(&program)
        .env_remove("ANTHROPIC_API_KEY")
        .env_remove("DATABASE_URL")
        .env("LISTEN", "127.0.0.1:0")
        .env("SCRIPT_PACE_MS", env::var_os("SCRIPT_PACE_MS").unwrap_or_else(|| PACE_MS.into()))
        .env("SESSIONS", folder.path())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("{}: {error}", program.display()))?;
    let mut lines = BufReader::new(service.stdout.take().ok_or("no output")?).lines();
    let banner = lines.next_line().await?.ok_or("the service did not start")?;
    let process = format!("/proc/{}", service.id().ok_or("the service has ended")?);
    let client = Client::builder().no_proxy().pool_max_idle_per_host(0);
    let load = Load {
        url: banner.replace("listening on ", "") + "/conversations",
        client: client.timeout(Duration::from_secs(180)).build()?,
        door: Semaphore::new(100),
        running: AtomicUsize::new(0),
        most: AtomicUsize::new(0),
    };

    // One conversation first, so that the starting level includes the code that has to be paged in.
    load.converse("first".into()).await?;
    println!("before: {}", footprint(&process)?);
    for wave in 1..=waves {
        let (start, mut errors) = (Instant::now(), BTreeMap::<_, usize>::new());
        let ends = join_all((0..count).map(|n| load.converse(format!("{wave}-{n}")))).await;
        for error in ends.into_iter().filter_map(Result::err) {
            *errors.entry(error.to_string()).or_default() += 1;
        }
        let (most, failed) = (load.most.swap(0, Relaxed), errors.values().sum::<usize>());
        let (peak, time) = (megabytes(&process, "VmHWM:")?, start.elapsed());
        println!("wave {wave}: {most} at once, {failed} errors, {time:.0?}, peak {peak:.1} MiB");
        if failed > 0 || most < count {
            return Err(format!("wanted {count} at once and no errors: {errors:?}").into());
        }
        sleep(REST).await;
        println!("after:  {}", footprint(&process)?);
    }

    let total = count * waves + 1;
    let order = load.run("last/messages", json!({"text": "Where is order 2?"})).await?;
    if !order["text"]
        .as_str()
        .is_some_and(|text| text.contains(&format!(r#""refunded":{total}}}"#)))
    {
        return Err(format!("{total} cents should have been refunded: {}", order["text"]).into());
    }
    println!("{total} refunds were approved, and {total} cents paid");
    Ok(())
}

impl Load {
    async fn converse(&self, id: String) -> Result<(), BoxError> {
        let prompt = json!({"text": "Refund 1 cent of order 2."});
        self.run(&format!("{id}/messages"), prompt).await?;
        let pending = self.get(&format!("{id}/approvals")).await?;
        let call = pending[0]["id"].as_str().ok_or("no approval is pending")?;
        self.run(&format!("{id}/approvals/{call}"), json!({"approve": true})).await?;
        if !self.get(&id).await?.to_string().contains("Our records say: Refunded 1 ") {
            return Err("the refund is not in the history".into());
        }
        Ok(())
    }

    /// Reads a run's events, and returns the last.
    async fn run(&self, path: &str, body: Value) -> Result<Value, BoxError> {
        let response =
            self.send(self.client.post(format!("{}/{path}", self.url)).json(&body)).await?;
        self.most.fetch_max(self.running.fetch_add(1, Relaxed) + 1, Relaxed);
        let events = response.text().await;
        self.running.fetch_sub(1, Relaxed);
        let events = events.map_err(reqwest::Error::without_url)?;
        let last = events.lines().rev().find_map(|line| line.strip_prefix("data: "));
        let last: Value = serde_json::from_str(last.ok_or("a run had no events")?)?;
        match last["stop"].as_str() {
            Some("done" | "suspended") => Ok(last),
            stop => Err(format!("a run ended as {stop:?}: {}", last["error"]).into()),
        }
    }

    async fn get(&self, path: &str) -> Result<Value, BoxError> {
        Ok(self.send(self.client.get(format!("{}/{path}", self.url))).await?.json().await?)
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<Response, BoxError> {
        let _turn = self.door.acquire().await?;
        let response = request.bearer_auth("acme-staff").send().await;
        Ok(response.and_then(Response::error_for_status).map_err(reqwest::Error::without_url)?)
    }
}

fn argument(at: usize, name: &str, default: usize, max: usize) -> Result<usize, String> {
    let value = env::args().nth(at).map_or(Some(default), |text| text.parse().ok());
    value.filter(|value| (1..=max).contains(value)).ok_or(format!("{name} is from 1 to {max}"))
}

/// The service inherits the limit, and holds a socket and a file for each conversation.
fn check_file_limit(conversations: usize) -> Result<(), BoxError> {
    let needed = 2 * conversations + 1000;
    if number_after("/proc/self/limits", "Max open files")? < needed as f64 {
        return Err(format!("too few files may be open: run `ulimit -n {needed}`").into());
    }
    Ok(())
}

fn footprint(process: &str) -> Result<String, BoxError> {
    let (resident, heap) = (megabytes(process, "VmRSS:")?, megabytes(process, "RssAnon:")?);
    let threads = number_after(&format!("{process}/status"), "Threads:")?;
    let files = fs::read_dir(format!("{process}/fd"))?.count();
    Ok(format!(
        "{resident:.1} MiB resident ({heap:.1} anonymous), {threads} threads, {files} open files"
    ))
}

fn megabytes(process: &str, label: &str) -> Result<f64, BoxError> {
    Ok(number_after(&format!("{process}/status"), label)? / 1024.0)
}

fn number_after(file: &str, label: &str) -> Result<f64, BoxError> {
    let text = fs::read_to_string(file).map_err(|error| format!("{file}: {error}"))?;
    let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(word.ok_or(format!("{file} has no {label}"))?.parse()?)
}
