//! Commands as processes: their output, their end and their environment.

use std::{env, process::Command, time::Duration};

use headstart::{
    Agent, AgentBuilder,
    event::EventKind,
    message::{CallStatus, ToolResult},
    policy::{Mode, Permissions},
    tool::IntoTool,
};
use headstart_sim::{Fault, Gate, Sim, Turn};
use headstart_tools::{Bash, read_file, write_file};
use serde_json::{Value, json};

use crate::support::{Call, Folder, results, run};

pub(crate) fn sh(command: &str) -> Call {
    ("bash", json!({"command": command}))
}

/// An agent in bypass mode with `bash` and two file tools, whose model makes `calls` in one reply.
pub(crate) fn agent(
    folder: &Folder,
    bash: impl IntoTool,
    calls: impl IntoIterator<Item = Call>,
) -> AgentBuilder {
    let turn = calls.into_iter().fold(Turn::new(), |turn, (tool, input)| turn.call(tool, input));
    agent_of(folder, bash, Sim::new([turn, Turn::new().text("Done.")]))
}

fn agent_of(folder: &Folder, bash: impl IntoTool, model: Sim) -> AgentBuilder {
    Agent::builder(model)
        .tool(bash)
        .tools([read_file(), write_file()])
        .context(folder.workspace())
        .permissions(Permissions::new(Mode::Bypass))
}

/// Runs a script for a test's own ends.
pub(crate) fn set_up(folder: &Folder, script: &str) {
    let mut shell = Command::new("bash");
    let output = shell.args(["-ec", script]).current_dir(folder.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// A repository with one commit.
pub(crate) fn repository() -> Folder {
    let folder = Folder::new()
        .file("a.txt", "pear\napple\napple\n")
        .file("b.json", r#"{"name": "b"}"#)
        .file("src/main.rs", "fn main() {}\n");
    set_up(
        &folder,
        "git init -q -b main --template=; git config user.name t; git config user.email t@example.com
         git config commit.gpgSign false; git config maintenance.auto false
         git add .; git commit -qm first",
    );
    folder
}

async fn result(folder: &Folder, bash: Bash, input: Value) -> ToolResult {
    results(&run(agent(folder, bash, [("bash", input)])).await).remove(0)
}

async fn outcome_of(folder: &Folder, command: &str) -> (CallStatus, String) {
    let result = result(folder, Bash::new(), sh(command).1).await;
    (result.status, result.text())
}

/// What `ps` says of the processes with these ids.
fn states(ids: &str) -> String {
    let ids = ids.split_whitespace().collect::<Vec<_>>().join(",");
    let output = Command::new("ps").args(["-o", "stat=", "-p", &ids]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// Waits for signals that have been sent to take effect. Orphans are the system's to reap.
pub(crate) async fn assert_dead(ids: &str) {
    assert!(!ids.trim().is_empty(), "no process was named");
    for _ in 0..3000 {
        if states(ids).lines().all(|state| state.starts_with('Z')) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("{ids} still run");
}

#[tokio::test]
async fn output_keeps_the_order_of_both_streams() {
    let folder = Folder::new();
    let (status, text) = outcome_of(&folder, "echo one; echo two >&2; pwd").await;
    assert_eq!(status, CallStatus::Finished);
    assert_eq!(text, format!("one\ntwo\n{}\n", folder.workspace().path().display()));
}

#[tokio::test]
async fn a_failure_has_its_output_and_its_status() {
    let folder = Folder::new();
    for (command, expected) in [
        ("printf oops; exit 3", "oops\n[exit status 3]"),
        ("kill -9 $$", "[no output]\n[killed by signal 9]"),
        (" ", "`command` is empty."),
        ("echo \0", "`command` holds a NUL character."),
        (&"x".repeat(200_000), "`command` has 200000 bytes"),
    ] {
        let (status, text) = outcome_of(&folder, command).await;
        assert_eq!(status, CallStatus::Failed);
        assert!(text.contains(expected), "{text}");
    }
}

#[tokio::test]
async fn nothing_waits_for_input_or_for_a_child() {
    let folder = repository().file("a.txt", "changed");
    assert_eq!(outcome_of(&folder, "cat").await, (CallStatus::Finished, "[no output]".into()));
    assert_eq!(outcome_of(&folder, "read -r answer < /dev/tty").await.0, CallStatus::Failed);

    let (status, text) = outcome_of(&folder, "git commit -a").await;
    assert_eq!(status, CallStatus::Failed, "{text}");

    let (status, text) = outcome_of(&folder, "sleep 60 & echo $! > id; echo hi").await;
    assert_eq!(status, CallStatus::Finished);
    assert_eq!(text, "hi\n[Processes that the command left running were killed.]");
    assert_dead(&folder.text("id")).await;
}

#[tokio::test]
async fn a_flood_is_cut_and_its_process_group_killed_at_the_timeout() {
    let folder = Folder::new();
    let command = "trap '' TERM; yes | head -c 200000; yes & echo $$ $! > new; mv new ids; wait";
    // The clock jumps to the timeout once the flood is under way.
    let time_is_up = async {
        folder.awaited("ids").await;
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(100)).await;
        tokio::time::resume();
    };
    let input = json!({"command": command, "timeout": 100});
    let (result, ()) = tokio::join!(result(&folder, Bash::new(), input), time_is_up);
    let text = result.text();
    assert_eq!(result.status, CallStatus::MayHaveTakenEffect);
    assert!(text.len() < 31_000 && text.contains("y\ny\n") && text.contains("bytes left out"));
    assert!(text.contains("[timed out after 100s and was killed]"));
    let ids = folder.text("ids");
    assert_eq!(states(ids.split(' ').next().unwrap()), "", "the shell was not reaped");
    assert_dead(&ids).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_child_that_leaves_the_process_group_is_killed_too() {
    let folder = Folder::new();
    for child in ["sleep 60", "sleep 60 > log 2>&1"] {
        let (_, text) = outcome_of(&folder, &format!("set -m; {child} & echo $! > id")).await;
        assert!(text.contains("left running were killed"), "{text}");
        assert_dead(&folder.text("id")).await;
    }
}

/// The host is this test, run again in a process of its own.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_does_not_outlive_a_host_that_is_killed() {
    if let Some(ids) = env::var_os("HEADSTART_IDS") {
        let command = format!(
            "trap '' TERM HUP; sleep 300 & in_group=$!; set -m; sleep 300 &
             echo $$ $in_group $! > {0}.new; mv {0}.new {0}; wait",
            ids.display(),
        );
        let ended = outcome_of(&Folder::new(), &command).await;
        panic!("the host was not killed: {ended:?}");
    }
    let folder = Folder::new();
    let mut host = tokio::process::Command::new(env::current_exe().unwrap())
        .args(["--exact", "shell::a_command_does_not_outlive_a_host_that_is_killed"])
        .env("HEADSTART_IDS", folder.path("ids"))
        .env("TMPDIR", folder.path(""))
        .stdout(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let ids = folder.awaited("ids").await;
    assert_eq!(states(&ids).lines().count(), 3);
    host.kill().await.unwrap();
    assert_dead(&ids).await;
}

#[tokio::test]
async fn arguments_are_taken_as_models_write_them_but_a_folder_is_not_ignored() {
    let folder = Folder::new();
    let input = json!({"command": "echo hi", "timeout": "30", "description": "Greet."});
    assert_eq!(result(&folder, Bash::new(), input).await.text(), "hi\n");
    let input = json!({"command": "touch made", "cwd": "src"});
    assert!(result(&folder, Bash::new(), input).await.text().contains("cwd"));
    assert!(!folder.path("made").exists());
}

#[tokio::test]
async fn the_model_cannot_ask_for_more_than_the_longest_timeout() {
    let limit = Duration::from_millis(50);
    let bash = Bash::new().timeout(limit).max_timeout(limit);
    let result =
        result(&Folder::new(), bash, json!({"command": "sleep 60", "timeout": 1e300})).await;
    assert!(result.text().contains("timed out after 50ms"), "{}", result.text());
}

#[tokio::test]
async fn one_long_line_is_cut_between_characters() {
    let folder = Folder::new().file("line", format!("start{}error: the end", "語".repeat(70_000)));
    let (_, text) = outcome_of(&folder, "cat line; exit 1").await;
    assert!(text.contains("start語") && text.ends_with("語error: the end\n[exit status 1]"));
    assert!(text.len() < 31_000 && !text.contains('\u{fffd}'));
}

#[tokio::test]
async fn output_is_shown_live_in_whole_characters() {
    let folder = Folder::new();
    let command = r"printf 'a\xe8\xaa'; until [ -e seen ]; do sleep 0.01; done; printf '\x9e'";
    let mut run = agent(&folder, Bash::new(), [sh(command)]).build().unwrap().query("Go.");
    let mut shown = String::new();
    while let Some(event) = run.next().await {
        if let EventKind::CallProgress { text, .. } = event.kind {
            shown += &text;
            std::fs::write(folder.path("seen"), "").unwrap();
        }
    }
    assert_eq!(shown, "a語");
}

#[tokio::test]
async fn an_interrupt_kills_a_write_which_may_have_taken_effect() {
    let folder = Folder::new();
    let command = "trap ': > tidied; exit' TERM; sleep 60 & echo $$ $! > ids; echo ready; wait";
    let session = agent(&folder, Bash::new(), [sh(command)]).build().unwrap().session();
    let mut run = session.send("Go.");
    let mut statuses = Vec::new();
    while let Some(event) = run.next().await {
        match event.kind {
            EventKind::CallProgress { .. } => _ = session.interrupt(),
            EventKind::CallFinished { result, .. } => statuses.push(result.status),
            _ => {}
        }
    }
    assert_eq!(statuses, [CallStatus::MayHaveTakenEffect]);
    assert_dead(&folder.text("ids")).await;
    assert!(folder.path("tidied").exists());
}

#[tokio::test]
async fn a_read_starts_during_the_reply_and_is_killed_when_that_breaks() {
    let (folder, gate) = (Folder::new(), Gate::new());
    let read = sh("sleep 60 & echo $$ $!; sleep 60").1;
    let broken = Turn::new().call("bash", read).gate(&gate).fail(Fault::Disconnect);
    let model = Sim::new([broken, Turn::new().text("Done.")]);
    let mut run = agent_of(&folder, Bash::new(), model).build().unwrap().query("Go.");
    let mut ids = String::new();
    while let Some(event) = run.next().await {
        if let EventKind::CallProgress { text, .. } = event.kind {
            ids += &text;
            gate.open();
        }
    }
    assert_eq!(ids.split_whitespace().count(), 2);
    assert_dead(&ids).await;
}

#[tokio::test]
async fn commands_and_file_calls_have_the_results_of_serial_order() {
    let folder = repository();
    let calls = [
        ("write_file", json!({"path": "new.txt", "content": "hello\n"})),
        sh("cat new.txt"),
        sh("git add new.txt"),
        sh("git commit -qm second"),
        sh("git log --format=%s"),
    ];
    let results = results(&run(agent(&folder, Bash::new(), calls)).await);
    assert_eq!([results[1].text(), results[4].text()], ["hello\n", "second\nfirst\n"]);
}

#[tokio::test]
async fn a_background_command_outlasts_the_foreground_timeout() {
    let folder = Folder::new();
    let bash = Bash::new().allow_background().timeout(Duration::ZERO).max_timeout(Duration::ZERO);
    let input = json!({"command": "sleep 0.05; echo built", "background": true});
    let model = Sim::from_fn({
        let first = std::sync::Mutex::new(Some(Turn::new().call("bash", input)));
        move |_| first.lock().unwrap().take().unwrap_or_else(|| Turn::new().text("Done."))
    });
    let mut run = agent_of(&folder, bash, model).build().unwrap().query("Go.");
    let mut ended = Vec::new();
    while let Some(event) = run.next().await {
        if let EventKind::TaskFinished { result, .. } = event.kind {
            ended.push((result.status, result.text()));
        }
    }
    assert_eq!(ended, [(CallStatus::Finished, "built\n".into())]);
    assert!(!Bash::new().into_tool().spec().schema().as_str().contains("background"));
}

#[tokio::test]
async fn as_anthropics_tool_it_restarts_and_says_that_state_does_not_last() {
    let (folder, bash) = (Folder::new(), Bash::new().anthropic().into_tool());
    assert_eq!(bash.spec().vendor().unwrap().json.as_str(), r#"{"type":"bash_20250124"}"#);
    let calls =
        [("bash", json!({"restart": true})), sh("cd .."), sh("echo hi"), ("bash", json!({}))];
    let results = results(&run(agent(&folder, bash, calls)).await);
    assert_eq!(results[0].status, CallStatus::Finished);
    assert!(results[1].text().contains("fresh shell"));
    assert_eq!(results[2].text(), "hi\n");
    assert_eq!(results[3].status, CallStatus::Failed);
}

#[tokio::test]
async fn commands_get_no_key_and_no_start_up_code() {
    const SECRETS: [&str; 4] =
        ["ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY", "MINE"];
    // Only a new process can be given variables safely, so the test runs itself in one.
    if env::var_os("HEADSTART_KEPT").is_none() {
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", "shell::commands_get_no_key_and_no_start_up_code"])
            .envs(SECRETS.map(|name| (name, "dummy-secret")))
            .envs([
                ("HEADSTART_KEPT", "yes"),
                ("HEADSTART_TOKEN", "passed"),
                ("BASH_ENV", "./start"),
                ("BASH_FUNC_env%%", "() { :; }"),
            ])
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains(" 1 passed"), "{report}");
    }
    let folder = Folder::new().file("start", "touch started");
    let input = sh("env | grep -e dummy-secret -e ^HEADSTART_[KT] | sort; echo $OPENAI_API_KEY").1;
    let result =
        result(&folder, Bash::new().withhold("MINE").pass_env("HEADSTART_TOKEN"), input).await;
    let text = result.text();
    assert!(text.starts_with("HEADSTART_KEPT=yes\nHEADSTART_TOKEN=passed\n\n["), "{text}");
    assert!(text.ends_with("unless the user passes them: OPENAI_API_KEY.]"), "{text}");
    assert!(!folder.path("started").exists());
}
