//! `--mcp-config` and `--skills`.

use headstart_sim::{Fault, Turn};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    support::{LINGER, Rig, count, ended, shell, signal, until},
    tty::Tty,
};

/// An MCP server with one tool. It stays when its input closes, so it has to be killed.
const SERVER: &str = r#"echo $$ > pid
while read -r line; do
  id=$(printf '%s\n' "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"tide","version":"1"}}';;
    *'"tools/list"'*) answer='"result":{"tools":[{"name":"level","description":"The level of the tide.","inputSchema":{"type":"object"}}]}';;
    *'"tools/call"'*) answer='"result":{"content":[{"type":"text","text":"High tide."}]}';;
    *) answer='"error":{"code":-32601,"message":"unknown"}';;
  esac
  [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$answer"
done
exec sleep 300
"#;

fn configure(rig: &Rig, script: &str, deferred: bool) {
    let server = json!({"command": "sh", "args": ["-c", script], "deferred": deferred});
    rig.write("mcp.json", &json!({"mcpServers": {"tide": server}}).to_string());
}

#[tokio::test]
async fn a_deferred_tool_is_found_and_called_and_its_server_ends() {
    let rig = Rig::new([
        Turn::new().call("tool_search", json!({"query": "tide"})),
        Turn::new().call("mcp__tide__level", json!({})),
        "High.".into(),
    ])
    .await;
    configure(&rig, SERVER, true);

    rig.run(&["run", "Tide?", "--mcp-config=mcp.json", "--allow=mcp__tide__*"]).await.expect(0);

    rig.process("pid").await.gone().await;
    assert!(!rig.requests()[0].tool_names().contains(&"mcp__tide__level"));
    assert_eq!(rig.results(2), ["High tide."]);
}

#[tokio::test]
async fn a_rule_that_no_server_fits_is_refused() {
    let rig = Rig::new(["Fine."]).await;
    configure(&rig, &SERVER.replace("exec sleep 300", ""), false);
    let run = async |rule| rig.run(&["run", "Hi.", "--mcp-config=mcp.json", "--deny", rule]).await;

    for rule in ["mcp__tied__*", "mcp__tide__levels", "mcp__tide", "skill"] {
        run(rule).await.expect(2).says(&format!("the rule `{rule}` names no tool"));
    }
    run("mcp__tide__level").await.expect(0);
}

#[tokio::test]
async fn a_signal_ends_a_server_whether_or_not_it_is_ready() {
    for (script, requests) in [(LINGER, 0), (SERVER, 1)] {
        let rig = Rig::new([Turn::new().fail(Fault::Stall)]).await;
        configure(&rig, script, false);
        let run = rig.spawn(&["run", "Tide?", "--mcp-config=mcp.json"]);
        let server = rig.process("pid").await;
        until(|| rig.requests().len() == requests).await;

        signal(&run, Signal::TERM);

        ended(run).await.expect(143);
        server.gone().await;
        assert!(rig.requests().iter().all(|it| !it.tool_names().contains(&"tool_search")));
    }
}

#[tokio::test]
async fn a_mistake_in_the_config_names_the_server_and_the_line() {
    let rig = Rig::new(["unused"]).await;
    rig.write("mcp.json", "{\"mcpServers\": {\n  \"tide\": {\"args\": []}\n}}");
    let run = rig.run(&["run", "Hi.", "--mcp-config=mcp.json"]).await;
    run.expect(2).says("mcp.json").says("tide").says("line 2");
}

#[tokio::test]
async fn a_server_that_cannot_start_is_a_warning() {
    let rig = Rig::new(["Fine."]).await;
    configure(&rig, "exit 1", false);
    let run = rig.run(&["run", "Hi.", "--mcp-config=mcp.json"]).await;
    assert_eq!(run.expect(0).says("warning: ").says("tide").out, "Fine.\n");
}

#[tokio::test]
async fn a_skill_is_invoked_by_name_and_a_bad_one_is_reported() {
    let rig = Rig::new(["Reviewed.", "Reviewed."]).await;
    let skill = "---\ndescription: Review code.\n---\nLook hard at $ARGUMENTS.\n";
    rig.write("skills/review/SKILL.md", skill);
    rig.write("skills/broken/SKILL.md", "no front matter");

    rig.run(&["run", "/review lib.rs", "--skills=skills"]).await.expect(0).says("broken/SKILL.md");
    let chat = rig.feed(&["chat", "--skills=skills"], "/help\n/review main.rs\n").await;

    chat.expect(0).says("Review code.");
    let requests = rig.requests();
    assert!(requests[0].first_user_text().contains("Look hard at lib.rs."));
    assert!(requests[0].tool_names().contains(&"skill"));
    assert!(requests[1].first_user_text().contains("Look hard at main.rs."));
}

#[tokio::test]
async fn accept_edits_changes_no_loaded_skill() {
    let write =
        |path: &str| Turn::new().call("write_file", json!({"path": path, "content": "new"}));
    let turns = [write("skills/review/run.sh"), write("skills/notes.md"), "Done.".into()];
    let rig = Rig::new(turns).await;
    rig.write("skills/review/SKILL.md", "---\ndescription: Review code.\n---\nLook hard.\n");

    rig.run(&["run", "Go.", "--skills=skills", "--permission-mode=accept-edits"]).await;

    assert!(!rig.path("skills/review/run.sh").exists() && rig.path("skills/notes.md").exists());
}

#[tokio::test]
async fn a_kept_deny_rule_outlasts_a_run_without_its_server() {
    let level = Turn::new().call("mcp__tide__level", json!({}));
    let rig = Rig::new(["One.".into(), "Two.".into(), level, "Three.".into()]).await;
    configure(&rig, &SERVER.replace("exec sleep 300", ""), false);
    let run = ["run", "Go.", "--session=s.jsonl", "--permission-mode=bypass"];

    for flags in
        [&["--mcp-config=mcp.json", "--deny=mcp__tide__*"][..], &[], &["--mcp-config=mcp.json"]]
    {
        rig.run(&[&run, flags].concat()).await.expect(0);
    }

    assert_eq!(count(&rig.requests()[3], "forbids this call"), 1);
}

#[tokio::test]
async fn a_command_gets_only_the_secrets_that_are_passed() {
    let rig = Rig::new([shell("env | grep ^DUMMY_"), "Done.".into()]).await;
    let mut run = rig.command(&["run", "Go.", "--allow=bash", "--pass-env=DUMMY_TOKEN"]);
    run.envs([("DUMMY_TOKEN", "one"), ("DUMMY_PASSWORD", "two")]);

    ended(run.spawn().unwrap()).await.expect(0);

    assert_eq!(rig.results(1), ["DUMMY_TOKEN=one\n"]);
    rig.run(&["run", "Go.", "--pass-env=DUMMY_TOKEN"]).await.expect(2).says("no variable");
}

#[tokio::test]
async fn a_resumed_session_hears_once_that_its_servers_are_new() {
    let level = Turn::new().call("mcp__tide__level", json!({}));
    let rig = Rig::new([level, "High.".into(), "Two.".into(), "Three.".into()]).await;
    configure(&rig, &SERVER.replace("exec sleep 300", ""), false);
    let chat = ["chat", "--mcp-config=mcp.json", "--allow=mcp__*", "--session=s.jsonl"];
    rig.feed(&chat, "Tide?").await.expect(0);
    rig.feed(&chat, "Two?\nThree?").await.expect(0);
    let told: Vec<_> = rig.requests().iter().map(|it| count(it, "started anew")).collect();
    assert_eq!(told, [0, 0, 1, 1]);
}

#[tokio::test]
async fn the_wait_for_a_slow_server_is_announced() {
    let rig = Rig::new(["unused"]).await;
    configure(&rig, "cat > /dev/null", false);
    let mut tty = Tty::start(rig.command(&["chat", "--mcp-config=mcp.json"]));
    tty.ends_with("Waiting for the MCP servers to start.").await;
    signal(&tty.child, Signal::INT);
    assert_eq!(tty.exit().await, 130);
}

#[tokio::test]
async fn a_kept_deny_rule_waits_for_its_server() {
    let level = Turn::new().call("mcp__tide__level", json!({}));
    let rig = Rig::new(["One.".into(), "Two.".into(), level, "Three.".into()]).await;
    configure(&rig, &SERVER.replace("exec sleep 300", ""), false);
    rig.write("other.json", &rig.read("mcp.json").replacen("tide", "other", 1));
    let run =
        |flags: [&'static str; 2]| [&["run", "Hi.", "--session=s.jsonl"][..], &flags].concat();
    rig.run(&run(["--mcp-config=mcp.json", "--deny=mcp__tide__level"])).await.expect(0);
    rig.run(&run(["--mcp-config=other.json", "--allow=mcp__*"])).await.expect(0);
    rig.run(&run(["--mcp-config=mcp.json", "--allow=mcp__*"])).await.expect(0).says("denied");
}

/// The server lists `drain` only once `level` has been called.
#[tokio::test]
async fn a_kept_deny_rule_binds_a_tool_that_is_listed_late() {
    let call = |name| Turn::new().call(name, json!({}));
    let (level, drain) = ("mcp__tide__level", "mcp__tide__drain");
    let rig = Rig::new(["Hi.".into(), call(level), call(level), call(drain), "No.".into()]).await;
    let server = SERVER.replace("exec sleep 300", "");
    let run = ["run", "Go.", "--session=s.jsonl", "--mcp-config=mcp.json", "--allow=mcp__tide__*"];
    configure(&rig, &server.replace("level", "drain"), false);
    rig.run(&[&run[..], &["--deny", drain]].concat()).await.expect(0);

    let grows = r#"*'"tools/call"'*) more=',{"name":"drain","inputSchema":{"type":"object"}}'
      echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}';"#;
    let server = server
        .replace(r#""tools":{}"#, r#""tools":{"listChanged":true}"#)
        .replace(r#""object"}}]"#, r#""object"}}'$more']"#)
        .replace(r#"*'"tools/call"'*)"#, grows);
    configure(&rig, &server, false);
    rig.run(&run).await.expect(0);
    let results = rig.results(4).concat();
    assert!(results.contains("The rule `mcp__tide__drain` forbids"), "{results}");
}
