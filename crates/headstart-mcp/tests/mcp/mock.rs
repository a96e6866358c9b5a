//! A small MCP server that misbehaves on request. Over stdio it is this test binary, run again.

use std::{
    env,
    fs::{self, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
    process, thread,
    time::Duration,
};

use headstart_mcp::Server;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::until;

pub(crate) const ARGS: [&str; 4] = ["--ignored", "--nocapture", "--exact", "mock::serve"];

pub(crate) fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

pub(crate) fn hinted(name: &str, annotations: Value) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}, "annotations": annotations})
}

/// The server's side of the protocol. What a tool does goes by its name. The script has:
///
/// - `pages`: the tools, a list for each page; with `cycle`, the last page leads to itself
/// - `empty_cursor`: the first page's next cursor is `""`, which leads to the page of this number
/// - `instructions`, `ttl_ms`: what it says of its tools, and for how long their list holds
/// - `mute`: answers nothing
/// - `modern`: has `server/discover` in place of `initialize`
pub(crate) struct Protocol {
    script: Value,
    meeting: Vec<Value>,
    subscription: Option<Value>,
}

impl Protocol {
    pub(crate) fn new(mut script: Value) -> Self {
        if script["pages"].is_null() {
            let reads = ["echo", "meet", "hang_read"];
            let reads = reads.map(|name| hinted(name, json!({"readOnlyHint": true})));
            let rest = ["env", "exit", "flood", "grow", "hang", "huge", "refuse"].map(tool);
            script["pages"] = vec![[reads.as_slice(), &rest].concat()].into();
        }
        Self { script, meeting: Vec::new(), subscription: None }
    }

    pub(crate) fn answer(&mut self, message: &Value) -> Vec<Value> {
        let (id, params) = (&message["id"], &message["params"]);
        if id.is_null() || self.script["mute"] == true {
            return Vec::new();
        }
        let capabilities = json!({"tools": {"listChanged": true}});
        let answer = match (message["method"].as_str().unwrap(), self.script["modern"] == true) {
            ("initialize", false) => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": capabilities,
                "instructions": self.script["instructions"],
                "serverInfo": {"name": "mock", "version": "1"},
            }),
            ("server/discover", true) => json!({
                "resultType": "complete",
                "supportedVersions": ["2026-07-28"],
                "capabilities": capabilities,
                "instructions": self.script["instructions"],
                "ttlMs": 0,
                "cacheScope": "private",
            }),
            ("subscriptions/listen", true) => {
                self.subscription = Some(id.clone());
                let accepted = json!({"notifications": params["notifications"]});
                return vec![self.announce("subscriptions/acknowledged", accepted)];
            }
            ("ping", _) => json!({}),
            ("tools/list", _) if params["cursor"] == "" => match &self.script["empty_cursor"] {
                Value::Number(page) => self.page(&page.to_string()),
                _ => return vec![error(id, -32602, "Invalid cursor")],
            },
            ("tools/list", _) => self.page(params["cursor"].as_str().unwrap_or("0")),
            ("tools/call", _) => return self.call(id, params),
            _ => return vec![error(id, -32601, "Method not found")],
        };
        vec![result(id, answer)]
    }

    fn page(&self, cursor: &str) -> Value {
        let index: usize = cursor.parse().unwrap();
        if index == 0 && !self.script["empty_cursor"].is_null() {
            return json!({"tools": self.script["pages"][0], "nextCursor": ""});
        }
        let next = match self.script["pages"].get(index + 1) {
            Some(_) => Some(index + 1),
            None => (self.script["cycle"] == true).then_some(index),
        };
        let (next, ttl) = (next.map(|n| n.to_string()), &self.script["ttl_ms"]);
        json!({"tools": self.script["pages"][index], "nextCursor": next, "ttlMs": ttl})
    }

    fn call(&mut self, id: &Value, params: &Value) -> Vec<Value> {
        let progress = |step: u32| {
            let token = &params["_meta"]["progressToken"];
            let params =
                json!({"progressToken": token, "progress": step, "total": 2, "message": "working"});
            json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
        };
        match params["name"].as_str().unwrap() {
            "env" => vec![text(id, &json!(env::vars().collect::<Vec<_>>()).to_string())],
            "exit" => {
                io::stderr().write_all(b"out of memory\n").unwrap();
                process::exit(3)
            }
            "flood" => {
                io::stderr().write_all(&vec![0xff; 4 << 20]).unwrap();
                vec![text(id, "flooded")]
            }
            "grow" => {
                self.script["pages"][0].as_array_mut().unwrap().push(tool("grown"));
                let is_heard = self.script["modern"] != true || self.subscription.is_some();
                let change = is_heard.then(|| self.announce("tools/list_changed", json!({})));
                change.into_iter().chain([text(id, "grew")]).collect()
            }
            "grow_unannounced" => {
                self.script["pages"][0].as_array_mut().unwrap().push(tool("grown"));
                vec![text(id, "grew")]
            }
            "hang" | "hang_read" => vec![progress(1)],
            "huge" => vec![text(id, &"x".repeat(17 << 20))],
            // Answers in reverse, and only once three calls are in flight.
            "meet" => {
                self.meeting.push(text(id, &params["arguments"].to_string()));
                if self.meeting.len() == 3 {
                    self.meeting.drain(..).rev().collect()
                } else {
                    vec![]
                }
            }
            "raw" => {
                let lines = params["arguments"]["lines"].as_array().unwrap().iter();
                lines
                    .map(|line| line.as_str().unwrap().replace("ID", &id.to_string()).into())
                    .collect()
            }
            "refuse" => {
                let code = params["arguments"]["code"].as_i64().unwrap_or(-32602);
                let mut refusal = error(id, code.try_into().unwrap(), "No such row");
                refusal["error"]["data"] = params["arguments"]["data"].clone();
                vec![refusal]
            }
            // Asks to be called again until its state has grown to `steps` characters.
            "resume" => {
                let state = params["requestState"].as_str().unwrap_or_default();
                if params["arguments"]["steps"] == state.len() {
                    return vec![text(id, "resumed")];
                }
                let state = format!("{state}x");
                vec![result(id, json!({"resultType": "input_required", "requestState": state}))]
            }
            name => {
                vec![progress(1), progress(2), text(id, &format!("{name} {}", params["arguments"]))]
            }
        }
    }

    fn announce(&self, what: &str, mut params: Value) -> Value {
        if let Some(id) = &self.subscription {
            params["_meta"] = json!({"io.modelcontextprotocol/subscriptionId": id});
        }
        json!({"jsonrpc": "2.0", "method": format!("notifications/{what}"), "params": params})
    }
}

/// A message as it is sent. A string stands for itself.
pub(crate) fn line(message: &Value) -> String {
    message.as_str().map_or_else(|| message.to_string(), str::to_owned)
}

fn result(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

fn text(id: &Value, text: &str) -> Value {
    result(id, json!({"content": [{"type": "text", "text": text}]}))
}

fn error(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

/// Beyond the [`Protocol`]'s, the script has `after`, a file to wait for before reading anything,
/// and `stubborn`, to stay when the input ends.
#[test]
#[ignore = "the mock server, which other tests run"]
fn serve() {
    let dir = PathBuf::from(env::var_os("MOCK_DIR").expect("only another test can start the mock"));
    let script: Value = serde_json::from_slice(&fs::read(dir.join("script")).unwrap()).unwrap();
    let append = |file: &str, line: &str| {
        let mut file = OpenOptions::new().create(true).append(true).open(dir.join(file)).unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
    };
    append("pids", &process::id().to_string());
    for _ in 0..6000 {
        if script["after"].as_str().is_some_and(|file| !Path::new(file).exists()) {
            thread::sleep(Duration::from_millis(5));
        }
    }
    let mut output = io::stdout();
    output.write_all(b"\nMock server 1.0 is ready \xff\n").unwrap();
    let mut protocol = Protocol::new(script.clone());
    for input in io::stdin().lines().map(Result::unwrap) {
        append("log", &input);
        for answer in protocol.answer(&serde_json::from_str(&input).unwrap()) {
            output.write_all(format!("{}\nlog: answered\n", line(&answer)).as_bytes()).unwrap();
        }
    }
    append("eof", "");
    if script["stubborn"] == true {
        thread::sleep(Duration::from_secs(120));
    }
}

/// The test's side: the script, and what the server's processes have seen.
pub(crate) struct Mock(TempDir);

impl Mock {
    pub(crate) fn new(script: Value) -> Self {
        let mock = Self(TempDir::new().unwrap());
        mock.rewrite(script);
        mock
    }

    pub(crate) fn with_tools(tools: impl IntoIterator<Item = Value>) -> Self {
        Self::new(json!({"pages": [Vec::from_iter(tools)]}))
    }

    pub(crate) fn rewrite(&self, script: Value) {
        fs::write(self.file("script"), script.to_string()).unwrap();
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The same server, as an entry of a file.
    pub(crate) fn entry(&self) -> Value {
        let env = json!({"MOCK_DIR": self.0.path()});
        json!({"command": env::current_exe().unwrap(), "args": ARGS, "env": env})
    }

    pub(crate) fn server(&self) -> Server {
        Server::command(env::current_exe().unwrap()).args(ARGS).env("MOCK_DIR", self.0.path())
    }

    /// The server as `"$@"` in a shell script.
    pub(crate) fn behind(&self, wrapper: &str) -> Server {
        let shell = Server::command("sh").args(["-c", wrapper, "sh"]);
        shell.arg(env::current_exe().unwrap()).args(ARGS).env("MOCK_DIR", self.0.path())
    }

    pub(crate) fn pids(&self) -> Vec<Value> {
        self.lines("pids")
    }

    pub(crate) fn received(&self, method: &str) -> Vec<Value> {
        self.lines("log").into_iter().filter(|message| message["method"] == method).collect()
    }

    /// Waits until the one call so far has been cancelled.
    pub(crate) async fn expect_cancellation(&self) {
        until(|| !self.received("notifications/cancelled").is_empty()).await;
        let [call] = self.received("tools/call").try_into().unwrap();
        let [cancellation] = self.received("notifications/cancelled").try_into().unwrap();
        assert_eq!(cancellation["params"]["requestId"], call["id"]);
    }

    /// All that the server has read, byte for byte.
    pub(crate) fn input(&self) -> String {
        fs::read_to_string(self.file("log")).unwrap()
    }

    pub(crate) fn lines(&self, file: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.file(file)).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
