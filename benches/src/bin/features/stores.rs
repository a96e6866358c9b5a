//! Storing a session, and opening it again.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use headstart::{
    Agent, AgentBuilder, BoxError,
    message::Tokens,
    store::{FileStore, Store},
};
use headstart_benches::{
    scaling::{instant, update},
    size,
};
use headstart_postgres::PostgresStore;
use headstart_sim::Turn;
use serde_json::{Value, json};

use crate::{
    project::{Text, in_bytes},
    table::{Time, check, compare, sizes, timed},
};

pub async fn measure(postgres: Option<&str>) -> Result<(), BoxError> {
    let scratch = tempfile::tempdir()?;
    let (folder, mut text) = (scratch.path().join("sessions"), Text::new()?);
    let files = FileStore::new(&folder);
    let postgres = match postgres {
        Some(url) => Some(PostgresStore::connect(url).await?),
        None => None,
    };

    let rounds = size(20, 2);
    for bytes in sizes(200, 50_000, 10) {
        let script = script(rounds, &text.draw(bytes));
        let what = format!("{rounds} rounds with a write of {}", in_bytes(bytes));
        record(&files, &script).await?;
        let journal = fs::read(only_file(&folder)?)?;
        // A round needs two syncs: before its write starts, and with its result.
        let appends = async || {
            let mut file = File::create(scratch.path().join("plain"))?;
            timed(async {
                for part in journal.chunks(journal.len().div_ceil(2 * rounds)) {
                    file.write_all(part)?;
                    file.sync_data()?;
                }
                Ok(())
            })
            .await
        };
        let in_files = async || record(&files, &script).await;
        compare(&format!("`FileStore`, {what}"), in_files, "two synced appends a round", appends)
            .await?;
        if let Some(postgres) = &postgres {
            let ours = async || record(postgres, &script).await;
            compare(&format!("PostgreSQL, {what}"), ours, "`FileStore`", in_files).await?;
        }
    }

    for rounds in sizes(20, 2_000, 2) {
        let script = script(rounds, &text.draw(1_000));
        let what = format!("opening a session of {rounds} rounds");
        record(&files, &script).await?;
        let journal = only_file(&folder)?;
        let parse = async || {
            timed(async {
                let text = fs::read_to_string(&journal)?;
                Ok(text.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?)
            })
            .await
        };
        let from_files = async || open(&files).await;
        compare(&format!("`FileStore`, {what}"), from_files, "parsing its lines as JSON", parse)
            .await?;
        if let Some(postgres) = &postgres {
            record(postgres, &script).await?;
            let ours = async || open(postgres).await;
            compare(&format!("PostgreSQL, {what}"), ours, "`FileStore`", from_files).await?;
        }
    }
    if let Some(postgres) = postgres {
        postgres.delete(SESSION).await?;
    }
    Ok(())
}

const SESSION: &str = "headstart-benchmark";

/// One write in each round. The usage is small, so that nothing is compacted.
fn script(rounds: usize, note: &str) -> Vec<Turn> {
    let call =
        Turn::new().call("update", json!({"key": "a", "note": note})).usage(Tokens::new(1, 1));
    std::iter::repeat_n(call, rounds).chain([Turn::new().text("Done.")]).collect()
}

fn agent(store: &(impl Store + Clone), script: &[Turn]) -> AgentBuilder {
    let agent = Agent::builder(instant(script.to_vec())).tool(update("update"));
    agent.max_rounds(u32::MAX).store(store.clone())
}

/// Stores the script's session anew.
async fn record(store: &(impl Store + Clone), script: &[Turn]) -> Time {
    store.delete(SESSION).await?;
    let agent = agent(store, script).build()?;
    timed(async {
        let session = agent.open(SESSION).await?;
        check(session.send("Go.").await?)?;
        session.close().await;
        Ok(())
    })
    .await
}

async fn open(store: &(impl Store + Clone)) -> Time {
    let agent = agent(store, &[]).build()?;
    let start = std::time::Instant::now();
    let session = agent.open(SESSION).await?;
    let time = start.elapsed();
    session.close().await;
    Ok(time)
}

/// The journal in a folder that holds one session.
fn only_file(folder: &Path) -> Result<PathBuf, BoxError> {
    let mut paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    Ok(paths.find(|path| path.extension().is_some_and(|it| it == "jsonl")).ok_or("no journal")?)
}
