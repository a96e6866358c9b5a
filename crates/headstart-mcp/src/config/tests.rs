mod other_clients;

use std::time::Duration;

use headstart::tool::DynTool;

use super::*;
use crate::{
    server::{Address, Source},
    template::EffectsTemplate,
};

fn parse(text: &str) -> Result<Config, Error> {
    Config::parse_with(text, |name| match name {
        "TOKEN" => Some("s3cret${X}".into()),
        "EMPTY" => Some(String::new()),
        _ => None,
    })
}

fn only(entry: &str) -> Server {
    let config = parse(&format!(r#"{{"mcpServers": {{"s": {entry}}}}}"#)).unwrap();
    config.into_servers().next().unwrap().1
}

#[test]
fn a_command_gets_its_arguments_and_variables() {
    let server = only(
        r#"{"command": " run ", "cwd": "/srv", "autoApprove": [], "url": null,
            "args": ["${TOKEN}", "${env:TOKEN}", "a${EMPTY}b", "${EMPTY:-c}", "${NO:-}", "$A $${B}", 8.10],
            "env": {"DEBUG": true, "KEY": "${TOKEN}"}}"#,
    );
    assert!(!format!("{server:?}").contains("s3cret"));
    let Source::External(Address::Program(program)) = server.source else { panic!() };
    assert_eq!((program.path, program.dir), ("run".into(), Some("/srv".into())));
    assert_eq!(program.args, ["s3cret${X}", "s3cret${X}", "ab", "c", "", "$A ${B}", "8.10"]);
    let env = [("DEBUG".into(), "true".into()), ("KEY".into(), "s3cret${X}".into())];
    assert_eq!(program.env, env.into());
}

#[test]
fn a_url_gets_its_headers() {
    let server = only(
        r#"{"type": "streamable-http", "serverUrl": "http://127.0.0.1/mcp?key=s3cret",
            "headers": {"Authorization": "Bearer ${TOKEN}"}}"#,
    );
    assert!(!format!("{server:?}").contains("s3cret"));
    let Source::External(Address::Http(endpoint)) = server.source else { panic!() };
    assert_eq!(endpoint.url, "http://127.0.0.1/mcp?key=s3cret");
    assert_eq!(endpoint.headers["authorization"], "Bearer s3cret${X}");
}

#[test]
fn settings_are_read() {
    let Server { settings, .. } = only(
        r#"{"command": "run", "confined": true, "deferred": {"*": true, "get": false},
            "startupTimeoutSeconds": 1.5, "callTimeoutSeconds": "60",
            "effects": {"*": "read_only", "put": "everything",
                        "mv": {"writes": ["f/{a}", "f/{b}"], "irreversible": true}}}"#,
    );
    assert!(settings.confined);
    assert_eq!(
        [settings.deferred.get("get"), settings.deferred.get("mv")],
        [Some(&false), Some(&true)]
    );
    assert_eq!(settings.startup_timeout, Duration::from_millis(1500));
    assert_eq!(settings.call_timeout, Duration::from_secs(60));
    let moves =
        EffectsTemplate::writes("f/{a}").and(EffectsTemplate::writes("f/{b}")).irreversible();
    assert_eq!(settings.effects.get("mv"), Some(&moves));
    assert_eq!(settings.effects.get("put"), Some(&EffectsTemplate::everything()));
    assert_eq!(settings.effects.get("get"), Some(&EffectsTemplate::read_only()));
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let text = "{\n// mine\n\"theme\": 1, \"mcpServers\": {\n\"café\": {\"command\": \"run\",},\n\
                \"off\": {\"disabled\": true, \"url\": \"${UNSET}\"},\n},\n}\n";
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    for bytes in [
        text.as_bytes().to_vec(),
        text.replace("mcpServers", "servers").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        std::fs::write(&path, bytes).unwrap();
        assert!(Config::load(&path).unwrap().into_servers().map(|(name, _)| name).eq(["café"]));
    }
    std::fs::write(&path, b"{\n\"caf\xe9\": 1}").unwrap();
    let expected = format!("{}: line 2: this is not UTF-8; save the file as UTF-8", path.display());
    assert_eq!(Config::load(&path).unwrap_err().to_string(), expected);
    let unmarked: Vec<_> = "{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(&path, unmarked).unwrap();
    assert!(Config::load(&path).unwrap_err().to_string().ends_with("save the file as UTF-8"));
}

#[test]
fn a_mistake_names_its_server_and_line() {
    for (fields, why) in [
        (r#""command": "a" "args": []"#, "not valid JSON"),
        (r#""command": "C:\Users""#, "not valid JSON"),
        (r#""command": "C:\tools\node""#, r"write each \ as \\"),
        (r#""command": """#, "is empty"),
        (r#""comand": "a""#, r#"needs a "command" or a "url""#),
        (r#""command": "a", "command": "b""#, "given twice"),
        (r#""command": "a", "url": "http://127.0.0.1""#, "keep one"),
        (r#""command": "a", "args": "-v""#, r#""args" must be a list"#),
        (r#""command": "a", "args": [[]]"#, "must be a string"),
        (r#""command": "a", "env": {"K": "${UNSET}"}"#, "the variable UNSET is not set"),
        (r#""command": "${input:key}""#, "not the name of an environment variable"),
        (r#""command": "${TOKEN""#, "no closing"),
        (r#""command": "a", "callTimeoutSeconds": -1"#, "a number above 0"),
        (r#""command": "a", "confined": "yes""#, "true or false"),
        (r#""command": "a", "effects": {"t": "readonly"}"#, r#""read_only""#),
        (r#""command": "a", "effects": {"t": {}}"#, r#"with "reads" or "writes""#),
        (r#""command": "a", "effects": {"t": {"write": "x"}}"#, r#""write" is not"#),
        (r#""command": "a", "effects": {"t": {"writes": "x-{id}"}}"#, "one whole {argument}"),
        (r#""type": "sse", "url": "http://127.0.0.1""#, "not supported"),
        (r#""type": "http", "command": "a""#, r#"needs a "url""#),
        (r#""url": "localhost:80/s3cret""#, "must start with http"),
        (r#""url": "http://127.0.0.1", "headers": {"K": "s3cret\nx"}"#, "HTTP does not allow"),
    ] {
        let with = |first: &str| {
            parse(&format!("{{\"mcpServers\": {{\r\n{first},\r\n\"db\": {{{fields}}}\r\n}}}}"))
        };
        let error = with(r#""off": {"disabled": true}"#).unwrap_err().to_string();
        assert!(error.starts_with("line 3: server \"db\": ") && error.contains(why), "{error}");
        assert!(!error.contains("s3cret"), "{error}");

        // Beside a usable server, only a mistake in the syntax fails the file.
        let beside = with(r#""ok": {"command": "a"}"#);
        if why == "not valid JSON" {
            assert_eq!(beside.unwrap_err().to_string(), error);
            continue;
        }
        let config = beside.unwrap();
        let [failure] = config.failures() else { panic!("{config:?}") };
        assert_eq!(failure.server(), "db");
        assert_eq!(failure.cause().to_string(), error.replace("server \"db\": ", ""));
        assert!(config.into_servers().map(|(name, _)| name).eq(["ok"]));
    }
}

#[test]
fn a_file_of_another_shape_is_refused() {
    let deep = "[".repeat(10_000);
    for (text, why) in [
        (" ", "the file is empty"),
        ("```json\n{}\n```", "this is a Markdown code block"),
        ("[]", "line 1: the file must be an object"),
        (r#"{"editor": {"theme": "a"}}"#, r#"line 1: "mcpServers" is missing"#),
        (r#"{"mcpServers": []}"#, r#"line 1: "mcpServers" must be an object"#),
        (
            "{\"mcpServers\": {\"a\": {\"command\": \"x\"},\n\"a\": {\"command\": \"y\"}}}",
            r#"line 2: server "a": its name is given twice"#,
        ),
        (&deep, "line 1: this is not valid JSON"),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.starts_with(why), "{error}");
    }
}

#[test]
fn a_mistake_is_placed_on_its_own_line() {
    for (member, why) in [
        (r#""cwd": """#, "the path is empty"),
        (r#""env": "KEY=s3cret""#, r#""env" must be an object, {…}"#),
        (r#""env": {"K": "1", "K": "2"}"#, r#""K" is given twice"#),
        (r#""deferred": ["s3cret"]"#, r#""deferred" must be a single value or an object"#),
    ] {
        let text = format!("{{\"servers\": {{\"s\": {{\n\"command\": \"a\",\n{member}\n}}}}}}");
        assert_eq!(parse(&text).unwrap_err().to_string(), format!("line 3: server \"s\": {why}"));
    }
}

#[test]
fn the_files_of_other_clients_are_read() {
    let entry = r#"{"command": "run", "args": ["-v"], "env": {"K": "1"}}"#;
    for text in [
        r#"{"$schema": "x", "s": ENTRY}"#,
        r#"{"mcp": {"inputs": [], "servers": {"s": ENTRY}}}"#,
        r#"{"context_servers": {"s": ENTRY}}"#,
        r#"{"mcpServers": {"s": ENTRY}, "servers": {"s": ENTRY}}"#,
        r#"{"mcpServers": {"s": ENTRY}, "context_servers": [], "mcp_servers": "None"}"#,
        r#"{"mcp": {"allowed": ["s"]}, "mcpServers": {"//": "Mine", "_note": ["x"], "s": ENTRY}}"#,
        r#"{"mcp": {"s": {"type": "local", "command": ["run", "-v"], "environment": {"K": "1"}}}}"#,
    ] {
        let config = parse(&text.replace("ENTRY", entry)).unwrap();
        assert!(config.failures().is_empty(), "{config:?}");
        let [(name, server)] = Vec::from_iter(config.into_servers()).try_into().unwrap();
        let Source::External(Address::Program(program)) = server.source else { panic!() };
        assert_eq!((name.as_str(), program.path), ("s", "run".into()), "{text}");
        assert_eq!(program.args, ["-v"]);
        assert_eq!(program.env, [("K".into(), "1".into())].into());
    }
}

#[test]
fn an_editors_shorthands_for_folders_are_replaced() {
    let server =
        only(r#"{"command": "~/bin/run", "args": ["${workspaceFolder}${/}a", "${userHome}"]}"#);
    let Source::External(Address::Program(program)) = server.source else { panic!() };
    let (home, here) = (env::home_dir().unwrap(), env::current_dir().unwrap());
    assert_eq!(program.path, home.join("bin/run"));
    assert_eq!(program.args, [here.join("a"), home]);
}

#[tokio::test]
async fn an_unusable_entry_is_among_the_failures_of_the_started_servers() {
    let text = r#"{"mcpServers": {"later": {"url": ""}, "own": {"command": "a"}}}"#;
    let builder = crate::Mcp::builder().config(parse(text).unwrap());
    let mcp = builder.server("own", Server::in_process(Vec::<DynTool>::new())).start().await;
    let [failure] = mcp.failures().try_into().unwrap();
    let expected = "MCP server \"later\": line 1: the URL must start with http:// or https://";
    assert_eq!(failure.to_string(), expected);
}

#[test]
fn a_tool_opts_in_to_reading_ahead_with_an_age() {
    let server = only(r#"{"command": "run", "readAheadSeconds": {"get_user": 1.5}}"#);
    let age = |tool| server.settings.read_ahead.get(tool).copied();
    assert_eq!([age("get_user"), age("other")], [Some(Duration::from_millis(1500)), None]);
}
