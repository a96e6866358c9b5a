//! Commands under permission modes and rules.

use std::sync::{Arc, Mutex};

use headstart::{
    message::CallStatus,
    policy::{Mode, Permissions, Verdict},
};
use headstart_tools::Bash;
use serde_json::json;

use crate::{
    shell::{agent, repository, set_up, sh},
    shell_effects::commands,
    support::{Folder, results, run},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ruling {
    Runs,
    Asks,
    Denied,
}

/// Checks how each command of a table is ruled on. The approver always says no.
async fn check(folder: &Folder, permissions: &Permissions, expected: Ruling, table: &str) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let permissions = permissions.clone().approver({
        let asked = asked.clone();
        move |approval| {
            asked.lock().unwrap().push(
                approval.call().input().decode::<serde_json::Value>().unwrap()["command"]
                    .as_str()
                    .unwrap()
                    .to_owned(),
            );
            async { Ok(Verdict::deny("No.")) }
        }
    });
    let commands = commands(table);
    // Each has a reply of its own, since a denied write stops the later writes of its reply.
    let mut results = Vec::new();
    for command in &commands {
        let agent = agent(folder, Bash::new(), [sh(command)]).permissions(permissions.clone());
        results.extend(crate::support::results(&run(agent).await));
    }
    assert_eq!(results.len(), commands.len());
    let rulings = commands.iter().zip(results).map(|(command, result)| match result.status {
        _ if asked.lock().unwrap().contains(command) => (command, Ruling::Asks),
        CallStatus::Denied => (command, Ruling::Denied),
        _ => (command, Ruling::Runs),
    });
    let wrong: Vec<_> = rulings.filter(|(_, ruling)| *ruling != expected).collect();
    assert!(wrong.is_empty(), "expected {expected:?}: {wrong:#?}");
}

#[tokio::test]
async fn an_allowed_command_carries_no_other_with_it() {
    let folder = repository();
    let before = folder.snapshot();
    let permissions = Permissions::default().allow("bash(git status*)".parse().unwrap());
    let chained = r#"
        git status && touch x
        git status || touch x
        git status; touch x
        git status & touch x
        git status | touch x
        git status⏎touch x
        git status $(touch x)
        git status "`touch x`"
        git status <(touch x)
        git status ${a:-$(touch x)}
        git status <<E⏎$(touch x)⏎E
        git status > x
        git status 2>> x
        (git status) > x
        X=1 git status
        PATH=.; git status
        git() { touch x; }; git status
        'git status'
    "#;
    check(&folder, &permissions, Ruling::Asks, chained).await;
    assert!(folder.snapshot() == before);
}

#[tokio::test]
async fn a_command_runs_when_each_part_is_allowed_or_a_read() {
    let permissions = ["bash(touch *)", "bash(> log)", "bash(git commit -m *)"]
        .into_iter()
        .fold(Permissions::default(), |permissions, rule| permissions.allow(rule.parse().unwrap()));
    let allowed = r#"
        touch x
        "touch"   'x' && touch y
        touch x 2>&1 | tail -1; echo "status $?"
        touch x > log 2> /dev/null
        git commit -m "$(cat <<'EOF'⏎Fix it (again)⏎EOF⏎)"
    "#;
    check(&repository(), &permissions, Ruling::Runs, allowed).await;
}

#[tokio::test]
async fn beside_a_write_only_the_workspace_itself_is_known_to_be_inside() {
    let folder = repository();
    let permissions = ["bash(touch *)", "bash(pushd *)"]
        .into_iter()
        .fold(Permissions::default(), |permissions, rule| permissions.allow(rule.parse().unwrap()));
    let here = format!(
        "cd {} && touch x \n touch x && ls -la \n touch x; grep -rn pear ./",
        folder.workspace().path().display(),
    );
    check(&folder, &permissions, Ruling::Runs, &here).await;
    let elsewhere = "
        cd src && touch x
        touch x; cat x
        touch x; grep -R pear .
        touch x; git status
        pushd ..; ls
    ";
    check(&folder, &permissions, Ruling::Asks, elsewhere).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_link_that_cannot_be_resolved_from_here_is_not_taken_for_inside() {
    let folder = Folder::new().file("../secret", "hidden").file("a", "");
    // Two short links lead to a folder whose own path is too long for the system.
    let half = vec!["n".repeat(250); 9].join("/");
    let secret = folder.path("../secret");
    set_up(
        &folder,
        &format!(
            "mkdir -p {half}; ln -s {half} one; mkdir -p one/{half}; ln -s {half} one/two
             ln -s {} one/two/leak",
            secret.display(),
        ),
    );
    let through_proc = format!("/dev/../proc/self/root{}", folder.path("a").display());
    let reads = format!("cat one/two/leak \n cat {through_proc}");
    check(&folder, &Permissions::default(), Ruling::Asks, &reads).await;
}

#[tokio::test]
async fn a_deny_rule_is_not_dodged() {
    let folder = Folder::new().file("x", "");
    let permissions = Permissions::new(Mode::Bypass)
        .deny("bash(rm *)".parse().unwrap())
        .deny("bash(cargo publish*)".parse().unwrap())
        .deny("bash(git push*)".parse().unwrap());
    let seen_through = r#"
        rm x
        'r'"m"  x
        \rm x
        r\⏎m x
        /bin/rm x
        X=1 rm x
        > log rm x
        ls && (rm x)
        echo "$(rm x)"
        while false; do rm x; done
        f() { rm x; }
        time rm x
        time -- rm x
        command rm x
        env -i X=1 nice -n 5 /bin/rm x
        timeout 5 rm x
        echo x | xargs rm
        find . -name x -exec rm {} +
        git -C . push
        ./cargo +nightly publish
        ./cargo -q --config a publish
    "#;
    check(&folder, &permissions, Ruling::Denied, seen_through).await;
    let opaque = r#"
        $(echo rm) x
        a=rm; $a x
        {rm,x}
        /bin/r? x
        $'\x72m' x
        eval 'rm x'
        bash -c 'rm x'
        echo 'rm x' | sh
        nohup sh -c ':; rm x'
        env -S'rm x'
        trap 'rm x' EXIT
        hash -p /bin/rm ls; ls x
        test -v 'a[$(rm x)]'
        a='b[$(rm x)]'; echo $((a))
        git $(echo push)
    "#;
    check(&folder, &permissions, Ruling::Asks, opaque).await;
    assert!(folder.path("x").exists());
    let unrelated = "echo rm x \n touch rm y \n timeout 5 ls . \n sh ./x \n touch \"$PWD/y\"";
    check(&folder, &permissions, Ruling::Runs, unrelated).await;
}

#[tokio::test]
async fn a_rule_for_read_file_binds_the_commands_that_read() {
    let folder = repository().file("conf/a.env", "KEY=1").link("plain", "conf/a.env");
    let under = |mode| {
        let rules = ["read_file(*.env)", "bash(a.*)"].map(|rule| rule.parse().unwrap());
        rules.into_iter().fold(Permissions::new(mode), Permissions::deny)
    };
    let named = "
        cat conf/a.env
        cat plain
        cat conf/*
        cat -u conf/a.env
        head -n 1 < conf/a.env
        cd conf && grep KEY a.env
        sed -n p src/../conf/a.env; touch x
        echo $(cat conf/a.env)
        git diff -- conf/a.env
    ";
    check(&folder, &under(Mode::Bypass), Ruling::Denied, named).await;
    let around = "grep -r KEY \n grep -r KEY conf \n rg KEY . \n grep -r KEY.* \n rg -f a.txt \n git grep KEY";
    check(&folder, &under(Mode::Default), Ruling::Asks, around).await;
    let clear = "cat a.txt \n grep -r fn src \n ls -l conf/a.env \n find . \n git diff -- .";
    check(&folder, &under(Mode::Default), Ruling::Runs, clear).await;
}

#[tokio::test]
async fn only_reads_that_stay_inside_run_unasked() {
    let folder = repository()
        .file("../secret", "hidden")
        .file("odd/--files0-from=list", "")
        .link("out", "..")
        .link("src/leak.md", "../../secret")
        .link("inner", "src");
    let inside = format!(
        "
        ls
        cat a.txt inner/main.rs src/../a.txt missing
        cat {}
        wc -l *.txt src/*.rs
        grep -rn /etc/passwd .
        head -n 1 < a.txt
        cd src && cat main.rs
        find . -name '*.md'
        awk '{{ print $1 }}' a.txt
        git status && git diff HEAD~0..HEAD -- src
        ",
        folder.path("a.txt").display(),
    );
    check(&folder, &Permissions::default(), Ruling::Runs, &inside).await;
    let outside = r#"
        cat ../secret
        cat out/secret
        cat out/../secret
        cat src/leak.md
        cat src/*
        cat */secret
        cat ../s*
        cat .*/secret
        cat {a.txt,../secret}
        cat ~/secret
        cat "$HOME/secret"
        cat $(echo ../secret)
        cat < ../secret
        cd .. && cat secret
        cd src && cat leak.md
        cd odd && wc *
        echo ../*
        echo $HOME
        cat <<< $HOME
        jq -n env
        awk 1 ../secret
        echo ../secret | xargs cat
        ls /
        grep -R hidden .
        grep -R hidden.*
        grep -f ../secret a.txt
        grep -e hidden ../secret
        wc --files0-from=a.txt
        diff src odd
        find .. -name secret
        git diff a.txt ../secret
        git -C out status
    "#;
    check(&folder, &Permissions::default(), Ruling::Asks, outside).await;
}

#[tokio::test]
async fn git_reads_outside_when_the_repository_is_larger_than_the_workspace() {
    let folder = Folder::new();
    set_up(&folder, "git init -q --template= ..");
    check(&folder, &Permissions::default(), Ruling::Asks, "git log -p").await;
}

#[tokio::test]
async fn plan_mode_runs_reads_alone() {
    let plan = Permissions::new(Mode::Plan).allow("bash".parse().unwrap());
    let folder = repository();
    check(&folder, &plan, Ruling::Runs, "git log | wc -l").await;
    let writes = "find . -delete \n sort -o x \n sed -i p a.txt \n git branch -D main \n X=1 ls";
    check(&folder, &plan, Ruling::Denied, writes).await;
}

#[tokio::test]
async fn a_new_link_to_the_outside_is_judged_by_where_it_leads() {
    let folder = Folder::new().file("../elsewhere/secret", "hidden");
    let permissions = Permissions::new(Mode::AcceptEdits).allow("bash(ln *)".parse().unwrap());
    let calls = [
        sh("ln -s ../elsewhere link"),
        ("write_file", json!({"path": "link/new.txt", "content": "x"})),
        sh("cat link/secret"),
        sh("ln -s ../elsewhere other && cat other/secret"),
    ];
    let results = results(&run(agent(&folder, Bash::new(), calls).permissions(permissions)).await);
    let statuses: Vec<_> = results.iter().map(|result| result.status).collect();
    assert_eq!(statuses[0], CallStatus::Finished);
    assert_eq!(statuses[1..], [CallStatus::Denied, CallStatus::Denied, CallStatus::NotRun]);
    assert!(!folder.path("../elsewhere/new.txt").exists());
}

#[tokio::test]
async fn git_diff_outside_a_repository_asks() {
    check(&Folder::new(), &Permissions::default(), Ruling::Asks, "git diff a b").await;
}

#[tokio::test]
async fn an_input_with_an_unknown_key_does_not_run() {
    let folder = Folder::new();
    let call = ("bash", json!({"command": "touch x", "cwd": "web"}));
    let results = results(&run(agent(&folder, Bash::new(), [call])).await);
    assert!(results[0].text().contains("cwd") && !folder.path("x").exists());
}
