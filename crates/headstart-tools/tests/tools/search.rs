//! `glob` and `grep`.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Folder, results, run};

fn project() -> Folder {
    Folder::new()
        .file(".gitignore", "target/\n*.log\n/src/generated.rs\n")
        .file(".git/config", "needle")
        .file(".github/ci.yml", "needle")
        .file("README.md", "one\nNeedle\nthree\nfour\n")
        .file("src/z.rs", "needle")
        .file("src/a b/é.rs", "\nneedle\n")
        .file("src/generated.rs", "needle")
        .file("src/run.log", "needle")
        .file("src/data", b"needle\0\0\x01")
        .file("target/out.rs", "needle")
        .file("../outside/secret.rs", "needle")
        // The rules end at the repository's root.
        .file("../.gitignore", "*")
        .link("out", "../outside")
        .link("src/secret", "../../outside/secret.rs")
}

async fn check(tool: &'static str, cases: &[(Value, &str)]) {
    let folder = project();
    assert!(Command::new("mkfifo").arg(folder.path("src/fifo")).status().unwrap().success());
    for (input, expected) in cases {
        let found = folder.finishes((tool, input.clone())).await;
        assert_eq!(found.split("\n[Not searched").next(), Some(*expected), "{input}");
    }
}

#[tokio::test]
async fn glob_lists_what_is_not_ignored_in_order() {
    let cases = [
        (json!({"pattern": "**/*.rs"}), "src/a b/é.rs\nsrc/z.rs"),
        (json!({"pattern": "*"}), ".github/\n.gitignore\nREADME.md\nout\nsrc/"),
        (json!({"pattern": "./src/*.{rs,log}"}), "src/z.rs"),
        (json!({"pattern": "*/*.rs", "path": "src"}), "src/a b/é.rs"),
        (json!({"pattern": "README.md"}), "README.md"),
        (json!({"pattern": "target/**"}), "target/out.rs"),
        (json!({"pattern": "*.rs"}), "[No files match. To look in subfolders too, use `**/`.]"),
    ];
    check("glob", &cases).await;
}

#[tokio::test]
async fn grep_searches_the_text_that_is_not_ignored_in_order() {
    let sources = "src/a b/é.rs:2:needle\nsrc/z.rs:1:needle";
    let cases = [
        (
            json!({"pattern": "needle", "files_only": true}),
            ".github/ci.yml\nsrc/a b/é.rs\nsrc/z.rs",
        ),
        (json!({"pattern": "needle", "path": "src"}), sources),
        (json!({"pattern": "needle", "glob": "*.rs"}), sources),
        (json!({"pattern": "needle", "path": "src", "glob": "src/**"}), sources),
        (json!({"pattern": "needle", "glob": "!*.rs"}), ".github/ci.yml:1:needle"),
        (json!({"pattern": "needle", "glob": "src/"}), sources),
        (json!({"pattern": "needle", "glob": "!src"}), ".github/ci.yml:1:needle"),
        (json!({"pattern": "needle", "glob": "!src/**"}), ".github/ci.yml:1:needle"),
        (json!({"pattern": "needle", "path": "src/run.log"}), "src/run.log:1:needle"),
        (
            json!({"pattern": "^NEEDLE$", "glob": "*.md", "ignore_case": true, "context": 1}),
            "README.md-1-one\nREADME.md:2:Needle\nREADME.md-3-three",
        ),
        (json!({"pattern": "thread"}), "[No matches.]"),
    ];
    check("grep", &cases).await;
}

#[tokio::test]
async fn grep_names_each_kind_of_file_that_it_could_not_search_in_full() {
    let folder = project().file("src/old.txt", b"needle caf\xe9");
    assert!(Command::new("mkfifo").arg(folder.path("src/fifo")).status().unwrap().success());
    let found = folder.finishes(("grep", json!({"pattern": "needle.+", "path": "src"}))).await;
    let [line, other, binary, special] = Vec::from_iter(found.lines()).try_into().unwrap();
    assert_eq!(line, "src/old.txt:1:needle caf\u{FFFD}");
    assert!(other.contains("1 file in another encoding, such as src/old.txt."), "{other}");
    assert!(binary.contains("1 file with zero bytes, such as src/data."), "{binary}");
    assert!(special.contains("such as src/fifo, src/secret."), "{special}");
}

#[tokio::test]
async fn a_search_leaves_out_what_the_workspace_ignores() {
    let folder = Folder::new().file("a", "x").file("chat.jsonl", "x").file("logs/b", "x");
    let workspace = folder.workspace().ignore("chat.jsonl").ignore(folder.path("logs"));
    let calls = [("grep", json!({"pattern": "x"})), ("glob", json!({"pattern": "**"}))];
    let found = results(&run(folder.agent(calls).context(workspace)).await);
    assert_eq!([found[0].text(), found[1].text()], ["a:1:x", "a"]);
}

/// As bytes, `-` and `.` come before `/`.
#[tokio::test]
async fn the_threads_of_a_search_leave_no_trace_in_its_order() {
    let mut paths = Vec::new();
    for folder in (0..20).flat_map(|n| ["", "-x", ".y"].map(|end| format!("d{n:02}{end}"))) {
        paths.extend(["a/b", "a-b", "b"].map(|file| format!("{folder}/{file}")));
    }
    let line = "x".repeat(300);
    let content = format!("{line}\n").repeat(10);
    let folder = paths.iter().fold(Folder::new(), |folder, path| folder.file(path, &content));
    assert_eq!(folder.finishes(("glob", json!({"pattern": "**"}))).await, paths.join("\n"));

    let hits = |path| (1..=10).map(|n| format!("{path}:{n}:{line}")).collect::<Vec<_>>();
    let all: Vec<_> = paths.iter().flat_map(hits).collect();
    let found = folder.finishes(("grep", json!({"pattern": "x"}))).await;
    let found: Vec<_> = found.lines().collect();
    let gap = found.iter().position(|line| line.starts_with('[')).unwrap();
    let left_out = all.len() - (found.len() - 1);
    assert_eq!(found[..gap], all[..gap]);
    assert!(found[gap].starts_with(&format!("[{left_out} lines left out")));
    assert_eq!(found[gap + 1..], all[gap + left_out..]);
}

#[tokio::test]
async fn accents_are_found_however_they_are_composed() {
    let folder = Folder::new().file("a", "Müller").file("b", "Mu\u{308}ller").file("c", "Muller");
    for (pattern, expected) in [("Müller", "a\nb"), ("Mu\u{308}l+er", "a\nb"), ("M[üö]", "a")] {
        let input = json!({"pattern": pattern, "files_only": true});
        assert_eq!(folder.finishes(("grep", input)).await, expected);
    }
}

#[tokio::test]
async fn ignore_files_count_outside_a_repository_too() {
    let folder = Folder::new().file(".gitignore", "b").file("src/a", "").file("src/b", "");
    assert_eq!(folder.finishes(("glob", json!({"pattern": "src/*"}))).await, "src/a");
}

#[tokio::test]
async fn bad_input_is_named() {
    let nested = |depth| format!("{}a{}", "{".repeat(depth), "}".repeat(depth));
    let folder = project();
    for (call, cause) in [
        (("grep", json!({"pattern": "fn ("})), "unclosed group"),
        (("grep", json!({"pattern": "a", "path": "absent"})), "absent: No such file"),
        (("grep", json!({"pattern": "a", "-i": true})), "-i"),
        (("glob", json!({"pattern": "[a"})), "unclosed character class"),
        (("glob", json!({"pattern": nested(500)})), "error parsing glob"),
        (("glob", json!({"pattern": nested(50_000)})), "more than 1024 bytes"),
        (("grep", json!({"pattern": "a", "path": "a/".repeat(50_000)})), "folders deep"),
        (("glob", json!({"pattern": "*", "path": "README.md"})), "not a folder"),
    ] {
        let error = folder.fails(call).await;
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn many_matches_keep_their_head_and_tail() {
    let folder = Folder::new().file("a", "x\n".repeat(10_000));
    let text = folder.finishes(("grep", json!({"pattern": "x"}))).await;
    assert!(text.starts_with("a:1:x\n") && text.ends_with("\na:10000:x") && text.len() < 30_000);
    let left_out = 10_000 - (text.lines().count() - 1);
    assert!(text.contains(&format!(":x\n[{left_out} lines left out.")));
}

#[tokio::test]
async fn a_long_line_is_shown_around_its_match() {
    let folder = Folder::new().file("a", format!("{0}needle{0}", "語".repeat(5_000)));
    let text = folder.finishes(("grep", json!({"pattern": "needle"}))).await;
    assert_eq!(text, format!("a:1:[…]{}needle{}[…]", "語".repeat(83), "語".repeat(81)));
}
