//! What the patterns of rules mean, and which tools the rules for files bind.

use std::sync::{Arc, Mutex};

use headstart::{
    Agent,
    message::CallStatus,
    policy::{Mode, Permissions, Rule, Verdict},
};
use headstart_sim::Sim;
use headstart_tools::{SubAgent, read_file};
use serde_json::json;

use crate::support::{Call, Folder, edit, overwrite, read, results, run, write};

fn sh(command: &str) -> Call {
    ("bash", json!({"command": command}))
}

fn rule(text: &str) -> Rule {
    text.parse().unwrap()
}

fn project() -> Folder {
    ["secrets/key.pem", "api/.env", "api/secrets/a", "src/a.rs", "src/deep/b.rs", "../out/.env"]
        .into_iter()
        .fold(Folder::new(), |folder, name| folder.file(name, "one"))
}

async fn is_denied(folder: &Folder, permissions: Permissions, call: Call) -> bool {
    results(&run(folder.agent([call]).permissions(permissions)).await)[0].status
        == CallStatus::Denied
}

#[tokio::test]
async fn paths_match_as_in_gitignore() {
    let folder = project();
    for (pattern, path, matches) in [
        ("secrets", "secrets/key.pem", true),
        ("secrets", "api/secrets/a", true),
        ("secrets/", "api/secrets/a", true),
        ("/secrets", "secrets/key.pem", true),
        ("/secrets", "api/secrets/a", false),
        ("./secrets/**", "secrets/key.pem", true),
        (".env", "api/.env", true),
        (".env", "../out/.env", true),
        (".env/", "api/.env", false),
        ("**/.env", "api/.env", true),
        (".ENV", "api/.env", true),
        ("*.{pem,key}", "secrets/key.pem", true),
        ("src/?.rs", "src/a.rs", true),
        ("src/*.rs", "src/deep/b.rs", false),
        ("src/**/*.rs", "src/deep/b.rs", true),
        ("src/*", "src/deep/b.rs", true),
        (".", "src/a.rs", true),
        // The workspace's own name.
        ("project", "src/a.rs", false),
    ] {
        let denies = Permissions::new(Mode::Bypass).deny(rule(&format!("read_file({pattern})")));
        assert_eq!(is_denied(&folder, denies, read(path)).await, matches, "{pattern} {path}");
    }
}

#[tokio::test]
async fn an_allow_rule_reaches_outside_only_by_an_absolute_path() {
    let folder = project();
    let outside = folder.path("").parent().unwrap().join("out");
    for (pattern, allows) in [
        (".env".to_owned(), false),
        (format!("{}/*", outside.display()), true),
        (format!("/{}", outside.display()), true),
    ] {
        let permissions = Permissions::default().allow(rule(&format!("read_file({pattern})")));
        assert_eq!(
            !is_denied(&folder, permissions, read("../out/.env")).await,
            allows,
            "{pattern}"
        );
    }
}

#[test]
fn a_pattern_that_could_match_nothing_fails_the_build() {
    for (text, why) in [
        ("Bash(rm *)", "The tools are bash"),
        ("Read(.env)", "The tools are read_file"),
        ("unsandboxed", "names no tool"),
        ("bash(curl * | sh)", "joins several commands"),
        ("bash(echo * > x)", "redirect"),
        ("bash(git commit -m \"*\")", "double quotes"),
        ("bash(^rm)", "regular expression"),
        (r"read_file(.*\.env$)", "regular expression"),
        (r"read_file(secrets\key)", "Windows path"),
        ("read_file(!src)", "negated"),
        ("read_file(.env, .keys)", "list"),
        ("read_file($HOME/.ssh)", "not expanded"),
        ("edit_file(../a)", "absolute path"),
        ("grep(secrets:*)", "for commands"),
        ("write_file([a)", "not valid"),
    ] {
        let agent = Folder::new().agent([]).permissions(Permissions::default().deny(rule(text)));
        let message = agent.build().unwrap_err().to_string();
        assert!(message.contains(why), "{text}: {message}");
    }
}

#[test]
fn a_rule_may_name_the_tools_of_a_sub_agent() {
    let builder = || Agent::builder(Sim::from_fn(|_| "Done.".into()));
    let child = builder().tool(read_file()).build().unwrap();
    let lead = |text| {
        let agent = builder().tool(SubAgent::new("child", "Reads.", child.clone()));
        agent.permissions(Permissions::default().deny(rule(text))).build()
    };
    assert!(lead("read_file(.env)").is_ok() && lead("write_file(.env)").is_err());
}

#[tokio::test]
async fn a_command_is_matched_as_other_agents_spell_it() {
    let folder = project();
    for text in ["bash(touch:*)", "bash(touch *)", "bash(touch)"] {
        let denies = || Permissions::new(Mode::Bypass).deny(rule(text));
        for (command, matches) in [("touch a", true), ("touch", true), ("touchy a", false)] {
            assert_eq!(
                is_denied(&folder, denies(), sh(command)).await,
                matches,
                "{text} {command}"
            );
        }
        let allows = Permissions::default().allow(rule(text));
        assert_eq!(
            is_denied(&folder, allows, sh("touch a")).await,
            text == "bash(touch)",
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_file_that_may_not_be_written_is_not_changed_another_way() {
    let folder =
        Folder::new().file("conf/prod.yml", "replicas: 3\n").link("alias", "conf/prod.yml");
    for text in ["write_file(prod.yml)", "edit_file(prod.yml)"] {
        let denies = || Permissions::new(Mode::Bypass).deny(rule(text));
        for call in [
            edit("conf/prod.yml", "3", "0"),
            write("conf/prod.yml", ""),
            sh("echo > conf/prod.yml"),
            sh("cd conf && echo >> prod.yml"),
            sh("echo &> alias"),
            sh("f=conf/prod.yml; echo > $f"),
            sh("echo | tee conf/prod.yml"),
            sh("sed -i s/3/0/ conf/*.yml"),
            sh("dd if=/dev/null of=conf/prod.yml"),
        ] {
            assert!(is_denied(&folder, denies(), call.clone()).await, "{text} {call:?}");
        }
        assert!(!is_denied(&folder, denies(), sh("cat conf/prod.yml > copy")).await);
    }
    assert_eq!(folder.text("conf/prod.yml"), "replicas: 3\n");
}

#[tokio::test]
async fn a_file_that_may_not_be_read_is_not_printed_unasked() {
    let folder = Folder::new().file("api/.env", "KEY=hidden\n").file("src/a", "one\n");
    let commit = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm a";
    let history =
        format!("git init -q && {commit} && echo two >> src/a && {commit}; echo 3 >> src/a");
    folder.finishes(sh(&history)).await;
    let blob = folder.finishes(sh("git rev-parse HEAD:api/.env")).await;
    let denies = || Permissions::new(Mode::Bypass).deny(rule("read_file(.env)"));
    for command in [
        "git log -p",
        "git log --oneline --graph -U1",
        "git log -p --unknown-flag",
        "git show HEAD~1",
        "git show :/a HEAD~1",
        "git log -p -- :!src",
        "git status -v",
        "git status --verbose",
        "git commit -av --dry-run",
        "git add -p",
        "git checkout --patch HEAD~1",
        "git ls-files | xargs sed -n p",
        "for f in api/.e*; do sed -n p $f; done",
        "git show HEAD:api/.env",
        "git -C api show HEAD:./.env",
        &format!("git show --stat {blob}"),
        &format!("git cat-file -p {blob}"),
        &format!("git diff HEAD:src/a {blob}"),
        "git grep KEY",
        "git grep KEY HEAD -- api",
        "grep -r KEY .",
        "grep -r --unknown-flag KEY",
        "find . -type f | xargs cat",
        "find . -type f -exec cat {} +",
        "base64 api/.env",
    ] {
        assert!(is_denied(&folder, denies(), sh(command)).await, "{command}");
    }
    let clear = [
        "git diff",
        "git status",
        "git diff HEAD~1",
        "git show",
        "git show --stat HEAD~1",
        "git show HEAD:src/a",
        "git log --stat",
        "git log -p -n 1 --oneline",
        "git log -p -- src",
        "grep -r one src",
        "which git",
    ];
    for result in results(&run(folder.agent(clear.map(sh)).permissions(denies())).await) {
        assert!(!result.is_error() && !result.text().contains("hidden"), "{result:?}");
    }
}

#[tokio::test]
async fn a_file_that_may_not_be_written_is_not_changed_under_a_name_that_cannot_be_told() {
    let folder = project();
    let denies = || Permissions::new(Mode::Bypass).deny(rule("write_file(a.rs)"));
    for command in [
        "grep -rl one . | xargs sed -i s/one/two/",
        "find src -type f -exec sed -i s/one/two/ {} +",
        "for f in src/*.rs; do sed -i s/one/two/ $f; done",
        "echo two | tee $(ls src/*.rs)",
    ] {
        assert!(is_denied(&folder, denies(), sh(command)).await, "{command}");
    }
    for command in ["ls src/*.rs | xargs cat", "sed -i 's/$/;/' src/deep/*.rs", "expr $PPID"] {
        assert!(!is_denied(&folder, denies(), sh(command)).await, "{command}");
    }
}

#[tokio::test]
async fn a_space_before_the_wildcard_does_not_void_a_rule() {
    for pattern in ["bash(rm :*)", "bash(rm  *)"] {
        let denies = Permissions::new(Mode::Bypass).deny(rule(pattern));
        assert!(is_denied(&project(), denies, sh("rm src/a.rs")).await, "{pattern}");
    }
}

#[tokio::test]
async fn a_rule_for_a_search_tool_binds_a_search_from_above() {
    for (tool, pattern) in [("glob", "**/*"), ("grep", "one")] {
        let folder = Folder::new().file("a", "one").file("keys/id", "one");
        let denies = Permissions::default().deny(rule(&format!("{tool}(keys)")));
        let agent = folder.agent([(tool, json!({"pattern": pattern}))]).permissions(denies);
        let text = results(&run(agent).await)[0].text();
        let lines: Vec<_> = text.lines().collect();
        assert!(lines.len() == 2 && lines[1].contains("a permission rule keeps it out"), "{text}");
    }
}

#[tokio::test]
async fn credentials_in_the_workspace_need_approval() {
    let folder =
        Folder::new().file(".aws/credentials", "key = hidden").file("src/a", "key = plain");
    for call in [
        read(".aws/credentials"),
        write(".ssh/authorized_keys", ""),
        ("grep", json!({"pattern": "key", "path": ".aws"})),
        sh("cat .aws/*"),
        sh("grep -r key ."),
    ] {
        assert!(
            is_denied(&folder, Permissions::new(Mode::AcceptEdits), call.clone()).await,
            "{call:?}"
        );
    }
    let found = folder.finishes(("grep", json!({"pattern": "key"}))).await;
    assert!(
        found.contains("plain") && found.contains(".aws") && !found.contains("= hidden"),
        "{found}"
    );
    let approved = folder.finishes(("grep", json!({"pattern": "key", "path": ".aws"}))).await;
    assert!(approved.contains("= hidden"), "{approved}");
}

#[tokio::test]
async fn the_rule_that_an_approver_is_offered_allows_its_call_and_little_else() {
    let folder = project();
    for (call, offered) in [
        (sh("cargo test -p a 2>&1 | tail"), "bash(cargo test *)"),
        (sh("touch 'a b' && echo > log"), "bash(touch 'a b') bash(> log)"),
        (sh("rm ./*.o"), ""),
        (sh("rm $x"), ""),
        (write("app/[id].ts", ""), "write_file(./app/[[]id[]].ts)"),
    ] {
        let rules = Arc::new(Mutex::new(None));
        let seen = rules.clone();
        let permissions = Permissions::default().approver(move |approval| {
            approval.allow_for_session();
            let rules: Vec<_> = approval.rules().iter().map(Rule::to_string).collect();
            *seen.lock().unwrap() = Some((rules.join(" "), approval.is_allowed()));
            async { Ok(Verdict::deny("No.")) }
        });
        run(folder.agent([call]).permissions(permissions)).await;
        assert_eq!(*rules.lock().unwrap(), Some((offered.to_owned(), !offered.is_empty())));
    }
}

#[tokio::test]
async fn always_for_a_file_does_not_cover_discarding_what_the_model_has_not_seen() {
    let folder = Folder::new();
    let offered = Arc::new(Mutex::new(Vec::new()));
    let seen = offered.clone();
    let permissions = Permissions::default().allow(rule("bash")).approver(move |approval| {
        approval.allow_for_session();
        seen.lock().unwrap().push(approval.rules().len());
        async { Ok(Verdict::Allow) }
    });
    let calls =
        [write("a", "one"), write("a", "two"), sh("echo mine > a"), overwrite("a", "three")];
    run(folder.agent(calls).permissions(permissions)).await;
    assert_eq!(*offered.lock().unwrap(), [1, 0]);
}

#[tokio::test]
async fn credentials_need_approval_at_any_depth() {
    let folder = Folder::new()
        .file("sub/deep/.aws/credentials", "key = hidden")
        .file("sub/.netrc", "key = hidden")
        .file("src/.awsome", "key = plain")
        .link("alias", "sub/deep/.aws");
    let accepts = || Permissions::new(Mode::AcceptEdits);
    for call in [
        read("sub/deep/.aws/credentials"),
        read("alias/credentials"),
        write("sub/.ssh/authorized_keys", ""),
        ("grep", json!({"pattern": "key", "path": "sub/deep/.aws"})),
        sh("cat sub/.netrc"),
        sh("cd sub/deep && cat .aws/*"),
        sh("cat alias/credentials"),
        sh("grep -r key ."),
        sh("rg --hidden key sub"),
    ] {
        assert!(is_denied(&folder, accepts(), call.clone()).await, "{call:?}");
    }
    for call in [read("src/.awsome"), sh("grep -r key src"), sh("ls -R sub")] {
        assert!(!is_denied(&folder, accepts(), call.clone()).await, "{call:?}");
    }
    let found = folder.finishes(("grep", json!({"pattern": "key"}))).await;
    assert!(found.contains("plain") && found.contains("sub/.netrc"), "{found}");
    assert!(!found.contains("= hidden"), "{found}");
    let approved = ("grep", json!({"pattern": "key", "path": "sub/deep/.aws"}));
    assert!(folder.finishes(approved).await.contains("= hidden"));
}
