//! The sandbox in a large workspace, and in one that changes between commands.

use std::fs;

use headstart::policy::{Mode, Permissions};
use headstart_tools::Bash;

use crate::{
    sandbox::{STOPPED, sandboxed},
    shell::{agent, sh},
    support::{Folder, results, run},
};

/// The result's text, under rules that hide `.env` and `keys`.
async fn text(folder: &Folder, bash: &Bash, command: &str) -> String {
    let rules = ["read_file(.env)", "read_file(keys/)"].map(|rule| rule.parse().unwrap());
    let permissions = rules.into_iter().fold(Permissions::new(Mode::Bypass), Permissions::deny);
    results(&run(agent(folder, bash.clone(), [sh(command)]).permissions(permissions)).await)[0]
        .text()
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_workspace_of_many_packages_is_confined_like_any_other() {
    let odd = "packages/a b#\\é\n";
    let packages = (0..600).map(|n| format!("packages/p{n}")).chain([odd.to_owned()]);
    let folder = packages
        .fold(Folder::new(), |folder, package| folder.file(&format!("{package}/.npmrc"), "one"))
        .file("packages/p7/.env", "SECRET")
        .file("packages/p8/keys/id", "SECRET")
        .file("packages/p9/.husky/pre-commit", "one");
    let (bash, before) = (sandboxed(), folder.snapshot());
    for command in [
        "echo two > packages/p599/.npmrc",
        "truncate -s 0 packages/a*/.npmrc",
        "rm packages/p0/.npmrc",
        "mv packages/p0 packages/old",
        "mv packages old",
        "touch packages/p9/.husky/new",
        "cp packages/p7/.env /dev/stdout",
        "cp packages/p8/keys/id /dev/stdout",
        "chmod 755 packages/p8/keys",
        "touch ../outside",
    ] {
        let text = text(&folder, &bash, command).await;
        assert!(text.contains(STOPPED) && !text.contains("SECRET"), "{command}: {text}");
    }
    assert!(folder.snapshot() == before);

    let state = "touch packages/p0/new; id -u; ls -A /tmp; grep -E '^(Cap|NoNew|Seccomp:)' /proc/self/status";
    assert_eq!(text(&folder, &bash, state).await, {
        let small = Folder::new().file("packages/p0/a", "");
        text(&small, &bash, state).await
    });
    assert!(folder.path("packages/p0/new").exists());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_file_that_appears_between_commands_is_guarded_from_the_next() {
    let folder = Folder::new().file("a/b/plain", "").file("../new/.envrc", "one");
    let bash = sandboxed();
    assert_eq!(text(&folder, &bash, "touch a/b/first").await, "[no output]");

    fs::write(folder.path("a/b/.env"), "SECRET").unwrap();
    assert!(text(&folder, &bash, "cp a/b/.env /dev/stdout").await.contains(STOPPED));

    fs::remove_dir_all(folder.path("a/b")).unwrap();
    fs::rename(folder.path("../new"), folder.path("a/b")).unwrap();
    assert!(text(&folder, &bash, "truncate -s 0 a/b/.envrc").await.contains(STOPPED));
    assert_eq!(folder.text("a/b/.envrc"), "one");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn credentials_are_hidden_at_any_depth_of_the_workspace() {
    let folder = Folder::new()
        .file("deploy/.ssh/id", "SECRET")
        .file("a/b/c/d/e/.NETRC", "SECRET")
        .file("dotfiles/aws/credentials", "SECRET")
        .link("deploy/.aws", "../dotfiles/aws")
        .file("one/two/three/plain", "plain");
    let bash = sandboxed();
    assert_eq!(text(&folder, &bash, "cat one/two/three/plain").await, "plain");
    let folder = folder.file("one/two/three/.pgpass", "SECRET");
    for command in [
        "cp deploy/.ssh/id /dev/stdout",
        "cp a/b/c/d/e/.NETRC /dev/stdout",
        "cp deploy/.aws/credentials /dev/stdout",
        "cp one/two/three/.pgpass /dev/stdout",
        "grep -r SECRE[T] .",
        "mv deploy node_modules",
    ] {
        let text = text(&folder, &bash, command).await;
        assert!(text.contains(STOPPED) && !text.contains("SECRET"), "{command}: {text}");
    }
}
