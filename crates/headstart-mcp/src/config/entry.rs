//! One server's entry in the file.
//!
//! Each struct reads some keys of the entry and ignores the rest, so a key that does not apply,
//! such as `env` beside a `url`, gets a warning and is no mistake.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, de::IgnoredAny};

use super::{
    effects::ToolEffects,
    node::{Mistake, Node, Reading, Strings},
    switches,
    variables::with_home,
};
use crate::{
    client::{parse_header, parse_url},
    server::Server,
};

/// The entry's server, or `None` if it is disabled, in which case nothing else in it is read.
pub(super) fn server(
    entry: Node<'_>,
    reading: &Reading<'_>,
    workspace: Option<&Path>,
) -> Result<Option<Server>, Mistake> {
    if switches::is_disabled(entry.object()?, reading)? {
        return Ok(None);
    }
    let server = match Kind::deserialize(entry)?.transport().map_err(|why| entry.mistake(why))? {
        Transport::Stdio => Program::deserialize(entry)?.into_server(workspace),
        Transport::Http => {
            let server = Endpoint::deserialize(entry)?.into_server();
            #[cfg(feature = "oauth")]
            let server = super::oauth::apply(entry, server)?;
            server
        }
    };
    let mut server = Settings::deserialize(entry)?.apply(server);
    server.settings.filter = switches::tool_filter(entry.object()?, reading)?;
    Ok(Some(server))
}

#[derive(Deserialize)]
struct Kind {
    r#type: Option<Transport>,
    command: Option<IgnoredAny>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<IgnoredAny>,
}

impl Kind {
    fn transport(self) -> Result<Transport, &'static str> {
        match (self.r#type, self.command.is_some(), self.url.is_some()) {
            (Some(Transport::Stdio), false, _) => Err("a stdio server needs a \"command\""),
            (Some(Transport::Http), _, false) => Err("an http server needs a \"url\""),
            (Some(transport), _, _) => Ok(transport),
            (None, true, false) => Ok(Transport::Stdio),
            (None, false, true) => Ok(Transport::Http),
            (None, false, false) => Err("it needs a \"command\" or a \"url\""),
            (None, true, true) => Err("it has both a \"command\" and a \"url\"; keep one"),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
enum Transport {
    Stdio,
    Http,
}

impl TryFrom<String> for Transport {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        match name.to_ascii_lowercase().replace(['-', '_', ' '], "").as_str() {
            "stdio" | "local" => Ok(Self::Stdio),
            "http" | "streamablehttp" | "remote" => Ok(Self::Http),
            "sse" => Err("the old \"sse\" transport is not supported; use the server's \"http\" \
                          URL, which often ends in /mcp"),
            _ => Err("\"type\" must be \"stdio\" or \"http\""),
        }
    }
}

#[derive(Deserialize)]
struct Program {
    command: CommandLine,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default, alias = "environment")]
    env: BTreeMap<String, String>,
    cwd: Option<FilePath>,
}

impl Program {
    fn into_server(self, workspace: Option<&Path>) -> Server {
        let args = self.command.args.iter().chain(&self.args).map(|arg| with_home(arg));
        let mut server = Server::command(self.command.program.0).args(args);
        for (name, value) in self.env {
            server = server.env(name, with_home(&value));
        }
        match (workspace, self.cwd) {
            (Some(workspace), Some(FilePath(dir))) => server.current_dir(workspace.join(dir)),
            (Some(workspace), None) => server.current_dir(workspace),
            (None, Some(FilePath(dir))) => server.current_dir(dir),
            (None, None) => server,
        }
    }
}

/// A program, or a list of a program and its first arguments.
#[derive(Deserialize)]
#[serde(try_from = "Strings")]
struct CommandLine {
    program: FilePath,
    args: Vec<String>,
}

impl TryFrom<Strings> for CommandLine {
    type Error = &'static str;

    fn try_from(words: Strings) -> Result<Self, Self::Error> {
        let mut words = words.into_vec().into_iter();
        Ok(Self { program: words.next().unwrap_or_default().try_into()?, args: words.collect() })
    }
}

/// A path, in which a leading `~/` has been replaced by the home folder.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct FilePath(PathBuf);

impl TryFrom<String> for FilePath {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        if path.trim().is_empty() {
            return Err("the path is empty");
        }
        // "C:\tools\node" is valid JSON, with a tab and a line break in it.
        if path.contains(char::is_control) {
            return Err("the path has a control character; write each \\ as \\\\");
        }
        Ok(Self(with_home(path.trim()).into()))
    }
}

#[derive(Deserialize)]
struct Endpoint {
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Url,
    #[serde(default, alias = "httpHeaders")]
    headers: Headers,
}

impl Endpoint {
    fn into_server(self) -> Server {
        let mut server = Server::http(self.url.0);
        for (name, value) in self.headers.0 {
            server = server.header(name, value);
        }
        server
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Url(String);

impl TryFrom<String> for Url {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(Self(parse_url(&text)?.into()))
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
struct Headers(BTreeMap<String, String>);

impl TryFrom<BTreeMap<String, String>> for Headers {
    type Error = String;

    fn try_from(headers: BTreeMap<String, String>) -> Result<Self, String> {
        for (name, value) in &headers {
            parse_header(name, value)?;
        }
        Ok(Self(headers))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    confined: bool,
    deferred: Option<Deferred>,
    effects: BTreeMap<String, ToolEffects>,
    read_ahead_seconds: BTreeMap<String, MaxAge>,
    startup_timeout_seconds: Option<Timeout>,
    call_timeout_seconds: Option<Timeout>,
}

impl Settings {
    fn apply(self, mut server: Server) -> Server {
        if self.confined {
            server = server.confined();
        }
        match self.deferred {
            Some(Deferred::All(deferred)) => server = server.defer_tool("*", deferred),
            Some(Deferred::ByTool(tools)) => {
                for (tool, deferred) in tools {
                    server = server.defer_tool(tool, deferred);
                }
            }
            None => {}
        }
        for (tool, ToolEffects(template)) in self.effects {
            server = server.effects(tool, template);
        }
        for (tool, MaxAge(max_age)) in self.read_ahead_seconds {
            server = server.read_ahead(tool, max_age);
        }
        if let Some(Timeout(timeout)) = self.startup_timeout_seconds {
            server = server.startup_timeout(timeout);
        }
        if let Some(Timeout(timeout)) = self.call_timeout_seconds {
            server = server.call_timeout(timeout);
        }
        server
    }
}

#[derive(Deserialize)]
enum Deferred {
    #[serde(rename = "Text")]
    All(bool),
    #[serde(rename = "Object")]
    ByTool(BTreeMap<String, bool>),
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Timeout(Duration);

impl TryFrom<String> for Timeout {
    type Error = &'static str;

    fn try_from(seconds: String) -> Result<Self, Self::Error> {
        match seconds.trim().parse().map(Duration::try_from_secs_f64) {
            Ok(Ok(timeout)) if !timeout.is_zero() => Ok(Self(timeout)),
            _ => Err("a timeout must be a number above 0"),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct MaxAge(Duration);

impl TryFrom<String> for MaxAge {
    type Error = &'static str;

    fn try_from(seconds: String) -> Result<Self, Self::Error> {
        match Timeout::try_from(seconds) {
            Ok(Timeout(max_age)) => Ok(Self(max_age)),
            Err(_) => Err("a maximum age must be a number above 0"),
        }
    }
}
