//! Keys and variables that other clients have: each is honoured, refused or reported.

use super::*;

fn with_keys(keys: &str) -> Result<Config, Error> {
    parse(&format!(r#"{{"mcpServers": {{"s": {{"command": "run", {keys}}}}}}}"#))
}

fn offered(config: Config) -> Vec<&'static str> {
    let (name, server) = config.into_servers().next().unwrap();
    let tools = ["get", "delete_repo", "delete_file"];
    let offered = server.settings.filter.offered(&name, &tools, &mut Vec::new());
    tools.into_iter().filter(|tool| offered.contains(tool)).collect()
}

#[test]
fn a_server_is_turned_off_however_the_key_is_spelt() {
    for keys in [
        r#""disabled": true"#,
        r#""Disabled": "True""#,
        r#""disable": true"#,
        r#""disbaled": true"#,
        r#""enable": false"#,
        r#""isActive": false"#,
        r#""enabled": true, "is_disabled": true"#,
    ] {
        assert_eq!(with_keys(keys).unwrap().into_servers().count(), 0, "{keys}");
    }
    assert_eq!(
        with_keys(r#""disabled": false, "active": true"#).unwrap().into_servers().count(),
        1
    );
    assert!(with_keys(r#""disabled": 1"#).unwrap_err().to_string().contains("true or false"));
}

#[test]
fn the_top_level_turns_servers_and_tools_off() {
    let with = |keys| {
        let servers = r#""mcpServers": {"a": {"command": "run"}, "b": {"command": "run"}}"#;
        parse(&format!("{{{servers}, {keys}}}")).unwrap()
    };
    for keys in [
        r#""disabledMcpjsonServers": ["a"]"#,
        r#""disabled_servers": "a""#,
        r#""mcp": {"excluded": ["a"]}"#,
        r#""mcp": {"allowed": ["b"]}"#,
    ] {
        let config = with(keys);
        assert_eq!(config.warnings(), [""; 0]);
        assert!(config.into_servers().map(|(name, _)| name).eq(["b"]), "{keys}");
    }
    assert_eq!(offered(with(r#""excludeTools": ["delete_*"]"#)), ["get"]);
}

#[test]
fn tools_are_turned_off_however_the_key_is_spelt() {
    for keys in [
        r#""disabledTools": ["delete_repo", "delete_file"]"#,
        r#""disabledTools": ["deleteRepo", "delete_files", "gone"]"#,
        r#""disabled_tools": ["delete_*"]"#,
        r#""disableTools": "DELETE_*""#,
        r#""excludedTools": ["mcp__s__delete_*"]"#,
        r#""includeTools": ["get"]"#,
        r#""enabled_tools": ["get", "delete_repo"], "excludeTools": ["delete_repo"]"#,
        r#""tools": ["get"]"#,
    ] {
        assert_eq!(offered(with_keys(keys).unwrap()), ["get"], "{keys}");
    }
    assert_eq!(offered(with_keys(r#""tools": ["*"], "disabledTools": []"#).unwrap()).len(), 3);
}

#[test]
fn a_tool_is_turned_off_however_its_accent_is_composed() {
    let config = with_keys("\"disabledTools\": [\"cafe\u{301}\"]").unwrap();
    let (name, server) = config.into_servers().next().unwrap();
    assert_eq!(
        server.settings.filter.offered(&name, &["café", "get"], &mut Vec::new()),
        ["get"].into()
    );
}

#[test]
fn a_list_of_tools_that_is_not_understood_is_refused() {
    for (keys, why) in [
        (r#""toolBlacklist": ["delete_repo"]"#, r#""toolBlacklist" is not known, and may turn"#),
        (r#""tools": {"exclude": ["delete_repo"]}"#, r#""tools" must be a list of names"#),
    ] {
        let error = with_keys(keys).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn keys_that_have_no_effect_are_named() {
    let config = parse(
        r#"{"$schema": "x", "inputs": [{"id": "key"}], "servers": {
            "off": {"disabled": true, "timeout": 5},
            "s": {"command": "run", "Args": ["-v"], "envFile": ".env", "headers": {"K": "s3cret"},
                  "autoApprove": [], "description": "Mine", "_note": "x"}}}"#,
    );
    let config = config.unwrap();
    let of_server = r#"server "s": headstart ignores "envFile", "headers""#;
    assert_eq!(config.warnings(), [r#"headstart ignores "inputs""#, of_server]);
    assert_eq!(program(config).args, ["-v"]);
}

#[test]
fn a_variable_without_braces_is_replaced_or_named() {
    let config = with_keys(
        r#""args": ["--key=$TOKEN", "%TOKEN%/a", "{env:TOKEN}", "echo $TOKEN", "/%C3%A9", "5$"],
           "env": {"A": "Bearer $TOKEN", "B": "$UNSET", "C": "pa$SWORD $ecret"}"#,
    );
    let config = config.unwrap();
    let [script, unset] = config.warnings() else { panic!("{:?}", config.warnings()) };
    assert!(script.contains(r#"in "args", the variable TOKEN is not replaced"#), "{script}");
    assert!(unset.contains(r#"in "B", the variable UNSET is not replaced"#), "{unset}");

    let program = program(config);
    let args = ["--key=s3cret${X}", "s3cret${X}/a", "s3cret${X}", "echo $TOKEN", "/%C3%A9", "5$"];
    assert_eq!(program.args, args);
    assert!(program.env.values().eq(["Bearer s3cret${X}", "$UNSET", "pa$SWORD $ecret"]));
}

#[test]
fn a_tilde_is_the_home_folder() {
    let keys = r#""args": ["~", "~/a", "--dir=~/a", "~1.2", "a=~/b"], "env": {"DIR": "~/a"}"#;
    let program = program(with_keys(keys).unwrap());
    let home = env::home_dir().unwrap().display().to_string();
    let below = format!("{home}/a");
    assert_eq!(program.args, [&home, &below, &format!("--dir={below}"), "~1.2", "a=~/b"]);
    assert!(program.env.values().eq([below.as_str()]));
}

#[test]
fn programs_start_in_the_workspace() {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    for (cwd, dir) in [("null", "/work"), (r#""sub""#, "/work/sub"), (r#""/srv""#, "/srv")] {
        let entry =
            format!(r#"{{"command": "run", "args": ["${{workspaceFolder}}"], "cwd": {cwd}}}"#);
        std::fs::write(&path, format!(r#"{{"s": {entry}}}"#)).unwrap();
        let program = program(Config::load_in(&path, "/work").unwrap());
        assert_eq!((program.dir, program.args), (Some(dir.into()), vec!["/work".into()]));
    }
}

fn program(config: Config) -> crate::server::Program {
    match config.into_servers().next().unwrap().1.source {
        Source::External(Address::Program(program)) => program,
        _ => panic!("the server is no program"),
    }
}
