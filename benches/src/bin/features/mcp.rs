//! The MCP client, beside one that only writes and parses lines. This program is also the server.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use headstart::{
    Agent, BoxError,
    policy::{Mode, Permissions},
};
use headstart_benches::{scaling::instant, size};
use headstart_mcp::{Mcp, Server};
use headstart_sim::Turn;
use serde_json::{Value, json};

use crate::{
    project::in_bytes,
    table::{compare, sizes, time_run, timed},
};

const VERSION: &str = "2025-06-18";

pub async fn measure() -> Result<(), BoxError> {
    for tools in sizes(10, 1_000, 2) {
        let ours = async || {
            let mut mcp = None;
            let time = timed(async {
                let agent = Agent::builder(instant([Turn::new().text("Done.")]));
                let agent = agent.toolset(mcp.insert(start(tools).await?).clone()).build()?;
                Ok(agent.query("Go.").await?)
            });
            let time = time.await;
            if let Some(mcp) = mcp {
                mcp.shutdown().await;
            }
            time
        };
        let raw = async || timed(async { RawClient::start(tools) }).await;
        let what = format!("MCP, from the start to a first answer, {tools} tools");
        compare(&what, ours, "a raw client's start", raw).await?;
    }

    let (mcp, mut client, calls) = (start(1).await?, RawClient::start(1)?, size(20, 2));
    for bytes in sizes(100, 500_000, 10) {
        let input = json!({"field_0": "a", "bytes": bytes});
        let ours = async || {
            let turn =
                (0..calls).fold(Turn::new(), |turn, _| turn.call("mcp__s__tool_0", input.clone()));
            let agent = Agent::builder(instant([turn, Turn::new().text("Done.")]));
            time_run(agent.toolset(mcp.clone()).permissions(Permissions::new(Mode::Bypass))).await
        };
        let raw = async || {
            let call = json!({"name": "tool_0", "arguments": input});
            timed(async { (0..calls).try_for_each(|_| client.ask("tools/call", &call).map(drop)) })
                .await
        };
        let what = format!("MCP, {calls} calls with results of {}", in_bytes(bytes));
        compare(&what, ours, "a raw client", raw).await?;
    }
    mcp.shutdown().await;
    Ok(())
}

async fn start(tools: usize) -> Result<Mcp, BoxError> {
    let server = Server::command(env::current_exe()?).arg(format!("--serve-mcp={tools}"));
    let mcp = Mcp::builder().server("s", server).start().await;
    match mcp.failures().pop() {
        Some(failure) => Err(failure.into()),
        None => Ok(mcp),
    }
}

struct RawClient {
    server: Child,
    output: BufReader<ChildStdout>,
}

impl RawClient {
    fn start(tools: usize) -> Result<Self, BoxError> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(format!("--serve-mcp={tools}")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.spawn()?;
        let output = BufReader::new(server.stdout.take().ok_or("no output")?);
        let mut client = Self { server, output };
        client.ask("initialize", &json!({"protocolVersion": VERSION}))?;
        client.ask("tools/list", &json!({}))?;
        Ok(client)
    }

    fn ask(&mut self, method: &str, params: &Value) -> Result<Value, BoxError> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let input = self.server.stdin.as_mut().ok_or("no input")?;
        input.write_all(format!("{request}\n").as_bytes())?;
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for RawClient {
    /// Waiting closes the server's input, which ends it.
    fn drop(&mut self) {
        _ = self.server.wait();
    }
}

/// Answers on standard output until the input ends. A call returns as many bytes as it asks for.
pub fn serve(tools: usize) -> Result<(), BoxError> {
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let mut answer = json!({"jsonrpc": "2.0", "id": request["id"]});
        match request["method"].as_str() {
            _ if request["id"].is_null() => continue,
            Some("initialize") => {
                answer["result"] = json!({
                    "protocolVersion": VERSION,
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "s", "version": "1"},
                });
            }
            Some("tools/list") => answer["result"]["tools"] = (0..tools).map(tool).collect(),
            Some("tools/call") => {
                let bytes = request["params"]["arguments"]["bytes"].as_u64().unwrap_or_default();
                let text = "some text\n".repeat(bytes as usize / 10);
                answer["result"]["content"] = json!([{"type": "text", "text": text}]);
            }
            _ => answer["error"] = json!({"code": -32601, "message": "unknown method"}),
        }
        io::stdout().write_all(format!("{answer}\n").as_bytes())?;
    }
    Ok(())
}

fn tool(number: usize) -> Value {
    let field = format!("field_{number}");
    json!({
        "name": format!("tool_{number}"),
        "description": "Looks up the records that match a filter, and returns one page of them.",
        "inputSchema": {
            "type": "object",
            "required": [field],
            "properties": {
                &field: {"type": "string", "description": "The record's id.", "pattern": "^[a-z]+$"},
                "bytes": {"type": "integer", "minimum": 0},
                "state": {"enum": ["open", "closed"]},
                "labels": {"type": "array", "items": {"type": "string"}},
            },
        },
    })
}
