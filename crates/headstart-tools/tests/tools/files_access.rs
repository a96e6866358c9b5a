//! What the modes and the rules make of file calls.

use std::sync::{Arc, Mutex};

use headstart::{
    message::CallStatus,
    policy::{Mode, Permissions, Verdict},
};
use headstart_tools::{SubAgent, text_editor};
use serde_json::json;

use crate::{
    support::{Call, Folder, edit, read, results, run, write},
    team::{delegate, obedient, perform, texts},
};

const EDITOR: &str = "str_replace_based_edit_tool";

fn project() -> Folder {
    Folder::new()
        .file("a", "one\ntwo\n")
        .file("keys/id", "one")
        .file(".git/config", "one")
        .file("bare/HEAD", "one")
        .file("../outside/b", "one")
        .link("out", "../outside")
        .link("alias", "keys")
        .link("meta", ".git")
}

/// Whether the call gets to run. If not, it must leave every file as it was.
async fn runs(permissions: Permissions, call: Call) -> bool {
    let folder = project();
    let before = folder.snapshot();
    let outcome = run(folder.agent([call]).tool(text_editor()).permissions(permissions)).await;
    let result = results(&outcome).remove(0);
    if result.is_error() {
        assert_eq!(result.status, CallStatus::Denied, "{}", result.text());
        assert_eq!(folder.snapshot(), before);
    }
    !result.is_error()
}

#[tokio::test]
async fn each_mode_lets_through_what_it_promises() {
    let (reads, edits, neither) = ([true; 3], [false, true, false], [false; 3]);
    for (call, expected) in [
        (read("a"), reads),
        (read("../project/a"), reads),
        (("grep", json!({"pattern": "one"})), reads),
        ((EDITOR, json!({"command": "view", "path": "a"})), reads),
        (edit("a", "one", "1"), edits),
        (write("new/a", ""), edits),
        (write(".gitignore", ""), edits),
        (read("out/b"), neither),
        (read("absent/../out/b"), neither),
        (("glob", json!({"pattern": "../outside/*"})), neither),
        (("grep", json!({"pattern": "one", "path": "out"})), neither),
        (write("out/new/b", ""), neither),
        (write("../project-2/a", ""), neither),
        (edit(".git/config", "one", "1"), neither),
        (write("meta/hooks/pre-commit", ""), neither),
        (write("sub/.GIT", ""), neither),
        (write("sub/HEAD", ""), neither),
        (write(".mcp.json", ""), neither),
        (write("a/b/c/d/e/.envrc", ""), neither),
        (write(".husky/pre-commit", ""), neither),
        (write(".cargo/config.toml", ""), neither),
        (write(".vscode/tasks.json", ""), neither),
        (write("bare/config", ""), neither),
    ] {
        for (mode, expected) in
            [Mode::Default, Mode::AcceptEdits, Mode::Plan].into_iter().zip(expected)
        {
            assert_eq!(
                runs(Permissions::new(mode), call.clone()).await,
                expected,
                "{mode:?} {call:?}"
            );
        }
    }
}

#[tokio::test]
async fn files_that_git_or_the_application_names_are_not_written_unasked() {
    let folder = Folder::new();
    for args in [
        &["init", "-q"][..],
        &["config", "core.hooksPath", "hooks"],
        &["config", "include.path", "../team.cfg"],
    ] {
        let git =
            std::process::Command::new("git").args(args).current_dir(folder.path("")).status();
        assert!(git.unwrap().success());
    }
    let calls =
        ["hooks/pre-commit", "team.cfg", "servers.json", "plain"].map(|path| write(path, ""));
    let agent = folder.agent(calls).context(folder.workspace().protect("servers.json"));
    let outcome = run(agent.permissions(Permissions::new(Mode::AcceptEdits))).await;
    let denied: Vec<_> =
        results(&outcome).iter().map(|it| it.status == CallStatus::Denied).collect();
    assert_eq!(denied, [true, true, true, false]);
}

#[tokio::test]
async fn a_deny_rule_holds_under_every_name_and_for_the_editor() {
    for (rule, call) in [
        ("read_file(keys/*)", read("./keys/../keys/id")),
        ("read_file(keys/*)", read("alias/id")),
        ("read_file(alias/*)", read("alias/id")),
        ("read_file(./keys/*)", read("alias/id")),
        ("read_file(/**/project/keys/id)", read("keys/id")),
        ("read_file(keys/*)", ("grep", json!({"pattern": "one", "path": "keys"}))),
        ("read_file(a)", (EDITOR, json!({"command": "view", "path": "a"}))),
        ("write_file(a)", (EDITOR, json!({"command": "create", "path": "a", "file_text": ""}))),
        (
            "edit_file(a)",
            (EDITOR, json!({"command": "str_replace", "path": "a", "old_str": "one"})),
        ),
        ("edit_file(a)", write("a", "")),
        ("read_file(a)", edit("a", "one", "1")),
        // Failing instead would tell the model what the file lacks.
        ("edit_file(a)", edit("a", "absent", "")),
    ] {
        let permissions = Permissions::new(Mode::Bypass).deny(rule.parse().unwrap());
        assert!(!runs(permissions, call.clone()).await, "{rule} {call:?}");
    }
}

#[tokio::test]
async fn a_search_leaves_out_what_a_rule_keeps_from_reads_even_under_a_sub_agent() {
    let grep = || ("grep", json!({"pattern": "one"}));
    for restrict in [Permissions::deny, Permissions::ask] {
        let folder = Folder::new().file("a", "one").file("keys/id", "one");
        let agent = (folder.agent_of(obedient()).tool(SubAgent::recursive("child", "Yourself.")))
            .permissions(restrict(Permissions::default(), "read_file(keys/*)".parse().unwrap()));
        let found = "a:1:one\n[1 path could not be read, such as keys/id: a permission rule keeps \
                     it out of searches.]";
        assert_eq!(texts(&perform(agent, [grep(), delegate("child", [grep()])]).await), [found; 2]);
    }
}

#[tokio::test]
async fn a_rule_on_edits_neither_bars_a_new_file_nor_allows_a_write() {
    let rule = || "edit_file(keys/*)".parse().unwrap();
    assert!(runs(Permissions::new(Mode::Bypass).deny(rule()), write("keys/new", "")).await);
    assert!(!runs(Permissions::default().allow(rule()), write("keys/id", "")).await);
}

#[tokio::test]
async fn an_allow_rule_goes_by_where_the_path_lands() {
    let allowing = |rule: &str| Permissions::new(Mode::Default).allow(rule.parse().unwrap());
    assert!(runs(allowing("write_file(keys/*)"), write("alias/new", "")).await);
    assert!(!runs(allowing("write_file(keys/*)"), write("keys/../a", "")).await);
    assert!(!runs(allowing("write_file(out/*)"), write("out/b", "")).await);
}

#[tokio::test]
async fn the_approver_sees_a_diff_against_what_earlier_calls_left() {
    let previews = Arc::new(Mutex::new(Vec::new()));
    let seen = previews.clone();
    let permissions = Permissions::new(Mode::Default).approver(move |approval| {
        seen.lock().unwrap().push(approval.preview().to_owned());
        async { Ok(Verdict::Allow) }
    });
    let calls = [write("new", "one\ntwo\n"), edit("new", "two", "2")];
    let folder = project();
    run(folder.agent(calls).permissions(permissions)).await;
    assert_eq!(
        *previews.lock().unwrap(),
        [
            "--- new\n+++ new\n@@ -0,0 +1,2 @@\n+one\n+two\n",
            "--- new\n+++ new\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n",
        ]
    );
}

#[tokio::test]
async fn a_write_is_judged_by_a_link_made_earlier_in_its_reply() {
    let folder = project();
    let permissions = Permissions::new(Mode::AcceptEdits).allow("bash(ln *)".parse().unwrap());
    let calls = [("bash", json!({"command": "ln -s ../outside door"})), write("door/new", "")];
    let results = results(&run(folder.agent(calls).permissions(permissions)).await);
    assert_eq!([results[0].status, results[1].status], [CallStatus::Finished, CallStatus::Denied]);
    assert!(folder.path("door/b").exists() && !folder.path("door/new").exists());
}
