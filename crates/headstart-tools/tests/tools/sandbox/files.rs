//! Which files a sandboxed command can read and change.

use super::*;
use crate::shell::set_up;

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn nothing_outside_the_workspace_can_be_changed_even_through_a_link() {
    let folder = Folder::new()
        .file("../outside/file", "one")
        .link("folder-link", "../outside")
        .link("file-link", "../outside/file")
        .link("dangling", "../outside/new");
    let commands = [
        "touch ../new",
        "echo two > ../outside/file",
        "rm ../outside/file",
        "chmod 600 ../outside/file",
        "touch folder-link/new",
        "echo two >> file-link",
        "echo two > dangling",
        "ln -s ../outside /tmp/x; ln -s $PWD/../outside /tmp/door; touch /tmp/door/new",
        "ln ../outside/file hard; echo two > ../outside/file",
    ];
    assert_stopped(&folder, &bypass(), &commands).await;
    assert_eq!(output(&folder, "cat file-link").await, "one");
    assert_eq!(
        output(&folder, "grep CapEff /proc/self/status").await,
        "CapEff:\t0000000000000000\n"
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn no_setting_of_the_kernel_is_writable_even_for_root() {
    let command =
        "wc -l < <(find /proc/sys /proc/sysrq-trigger /sys/kernel -type f -writable 2>/dev/null)";
    assert_eq!(output(&Folder::new(), command).await, "0\n");
    assert_eq!(output(&Folder::new(), "cat <(echo one) > /dev/stdout").await, "one\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn an_added_path_is_writable_and_tmp_is_private() {
    let folder = Folder::new().file("../cache/old", "");
    let bash = Bash::new().sandbox(Sandbox::new().writable(folder.path("../cache")).unwrap());
    let result = result_with(&folder, bash, "touch ../cache/new ../beside").await;
    assert!(result.text().contains(STOPPED), "{}", result.text());
    assert!(folder.path("../cache/new").exists() && !folder.path("../beside").exists());

    let hosts = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let command = format!("ls -A $TMPDIR; echo mine > {0}; cat {0}", hosts.path().display());
    for _ in 0..2 {
        assert_eq!(output(&folder, &command).await, "mine\n");
    }
    assert_eq!(fs::read(hosts.path()).unwrap(), b"");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_workspace_in_tmp_works() {
    let scratch = tempfile::tempdir_in("/tmp").unwrap();
    let workspace = headstart_tools::Workspace::new(scratch.path()).unwrap();
    let agent = agent(&Folder::new(), sandboxed(), [sh("echo x > made"), sh("cat made")]);
    assert_eq!(results(&run(agent.context(workspace)).await)[1].text(), "x\n");
    assert!(scratch.path().join("made").exists());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn credentials_and_the_homes_programs_are_out_of_reach() {
    let Some(home) = inherited_folder() else {
        let home = Folder::new()
            .file(".ssh/id_ed25519", "SECRET")
            .file("dotfiles/aws/credentials", "SECRET")
            .link(".aws", "dotfiles/aws")
            .file(".cargo/credentials.toml", "SECRET")
            .file(".cargo/config.toml", "")
            .file("bin/tool", "")
            .file("notes/diary", "SECRET")
            .file("plain", "plain");
        return assert_passes(rerun(
            "files::credentials_and_the_homes_programs_are_out_of_reach",
            &home,
        ))
        .await;
    };
    let folder = Folder::new().link("keys", home.join(".ssh").to_str().unwrap());
    let commands = [
        "cat ~/.ssh/id_ed25519",
        "ls ~/.ssh",
        "chmod 700 ~/.ssh; cat ~/.ssh/*",
        "cat keys/id_ed25519",
        "cat ~/.aws/credentials",
        "cat ~/dotfiles/aws/credentials",
        "cat ~/.cargo/credentials.toml",
        "cp ~/notes/diary /dev/stdout",
    ];
    assert_stopped(&folder, &bypass().deny("read_file(~/notes/*)".parse().unwrap()), &commands)
        .await;
    assert_eq!(output(&folder, "cat ~/plain").await, "plain");

    // They stay so when the user makes the whole home folder writable.
    let bash = Bash::new().sandbox(Sandbox::new().writable(&home).unwrap());
    let command = "cd; touch new bin/new; echo x > .cargo/config.toml; mv .cargo .old; cat .ssh/*";
    let text = result_with(&folder, bash, command).await.text();
    assert!(!text.contains("SECRET") && home.join("new").exists(), "{text}");
    assert!(!home.join("bin/new").exists() && !home.join(".old").exists());
    assert_eq!(fs::read(home.join(".cargo/config.toml")).unwrap(), b"");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn what_a_rule_keeps_from_the_file_tools_is_kept_from_commands() {
    let folder = Folder::new()
        .file("a.env", "SECRET")
        .file("one/two/three/four/five/b.env", "SECRET")
        .file("keys/id", "SECRET")
        .file("../vault/token-1", "SECRET")
        .file("../vault/real", "SECRET")
        .file("../vault/plain", "plain")
        .link("linked.env", "../vault/real")
        .file("Cargo.lock", "one")
        .file("vendor/a", "one");
    let vault = fs::canonicalize(folder.path("../vault")).unwrap();
    let permissions = bypass()
        .deny("read_file(*.env)".parse().unwrap())
        .ask("read_file(keys/*)".parse().unwrap())
        // A file that two rules match stays hidden.
        .deny("read_file(./a.env)".parse().unwrap())
        .deny(format!("read_file({}/token*)", vault.display()).parse().unwrap())
        .deny("edit_file(Cargo.lock)".parse().unwrap())
        .deny("write_file(vendor/*)".parse().unwrap());
    // The rules cannot see what `perl` or `cp` opens, so only the sandbox stops these.
    let commands = [
        "cp a.env /dev/stdout",
        "cp one/two/three/four/five/b.env /dev/stdout",
        "cp keys/id /dev/stdout",
        "cp ../vault/token-1 /dev/stdout",
        "cp linked.env /dev/stdout",
        "mv a.env a.txt",
        "mv keys moved",
        "mv one moved",
        "truncate -s 0 Cargo.lock",
        "touch vendor/b",
    ];
    assert_stopped(&folder, &permissions, &commands).await;

    let calls = [
        sh("chmod 0 one/two"),
        sh("cp ../vault/plain Cargo.lock /tmp; cat /tmp/plain"),
        sh("chmod 755 one/two; cp one/*/*/*/*/b.env /dev/stdout"),
    ];
    let results = results(&run(agent(&folder, sandboxed(), calls).permissions(permissions)).await);
    set_up(&folder, "chmod 755 one/two");
    assert!(
        results[2].status == CallStatus::Failed && !results[2].text().contains("SECRET"),
        "{}",
        results[2].text()
    );
    assert!(results[1].text().starts_with("plain"), "{}", results[1].text());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn files_that_make_programs_run_later_are_read_only() {
    let folder = repository()
        .file(".envrc", "")
        .file(".husky/pre-commit", "")
        .file("rust-toolchain.toml", "")
        .file("web/app/.vscode/tasks.json", "")
        .file(".cargo/config.toml", "")
        .file("hooks/pre-push", "")
        .file("scripts/check", "")
        .file("shared.gitconfig", "")
        .file("config/servers.json", "")
        .link(".mcp.json", "config/servers.json")
        .link("hooks/pre-commit", "../scripts/check");
    set_up(&folder, "git config core.hooksPath hooks; git config include.path ../shared.gitconfig");
    let commands = [
        "git config core.fsmonitor ./run",
        "git commit --allow-empty -m second",
        "mv .git old",
        "echo run >> .envrc",
        "rm .envrc",
        "truncate -s 1 rust-toolchain.toml",
        "touch .husky/post-merge",
        "echo run > web/app/.vscode/tasks.json",
        "mv web old",
        "echo run > .cargo/config.toml",
        "mv .cargo old",
        "echo run > hooks/pre-push",
        "echo run > scripts/check",
        "echo run > shared.gitconfig",
        "echo run > config/servers.json",
    ];
    assert_stopped(&folder, &bypass(), &commands).await;
    let reads = "echo x >> a.txt; touch web/app/new; git diff --name-only; git log --format=%s";
    assert_eq!(output(&folder, reads).await, "a.txt\nfirst\n");

    let agent = agent(&folder, sandboxed(), [sh("echo x > b.json")]);
    let results = results(&run(agent.context(folder.workspace().protect("b.json"))).await);
    assert!(results[0].text().contains(STOPPED), "{}", results[0].text());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_link_that_fails_between_mounts_is_explained() {
    let folder = Folder::new().file("a", "").file("web/.envrc", "");
    let text = result_with(&folder, sandboxed(), "ln a web/a").await.text();
    assert!(text.contains("separate mounts"), "{text}");
    assert_eq!(output(&folder, "mv a web/a && ls web").await, "a\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn creating_such_a_file_cannot_be_stopped_and_is_reported() {
    let folder = Folder::new();
    let text = output(&folder, "mkdir web; touch .envrc web/.mcp.json").await;
    assert!(text.contains("[The command created .envrc, web/.mcp.json, which can make"), "{text}");
}
