//! Verify after write.

use std::{future::pending, time::Duration};

use headstart::message::{CallStatus, ToolResult};
use headstart_tools::{Verify, text_editor};
use serde_json::json;

use crate::support::{Call, Folder, edit, read, results, run, write};

async fn verified(verify: Verify, calls: impl IntoIterator<Item = Call>) -> Vec<ToolResult> {
    let folder = Folder::new();
    results(&run(folder.agent(calls).tool(text_editor()).hooks(verify)).await)
}

/// What was added to each result.
fn notes(results: &[ToolResult]) -> Vec<&str> {
    let added = results.iter().map(|result| result.content.get(1));
    added.map(|block| block.and_then(|block| block.as_text()).unwrap_or_default()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_write_is_checked_as_it_left_the_file() {
    let verify = Verify::new(|path| async {
        Ok(Some(tokio::fs::read_to_string(path).await?).filter(|text| text != "good"))
    });
    let editor = |input| ("str_replace_based_edit_tool", input);
    let calls = [
        write("a.txt", "bad"),
        edit("a.txt", "bad", "good"),
        editor(json!({"command": "create", "path": "a.txt", "file_text": "worse"})),
        editor(json!({"command": "view", "path": "a.txt"})),
        read("a.txt"),
        edit("a.txt", "absent", "x"),
        write("a.md", "bad"),
    ];
    let results = verified(verify.extensions(["txt"]), calls).await;
    let found = |text| format!("A check of the saved file found:\n{text}");
    assert_eq!(notes(&results), [&found("bad"), "", &found("worse"), "", "", "", ""]);
    assert_eq!(results[0].status, CallStatus::Finished);
}

#[tokio::test(start_paused = true)]
async fn a_check_that_fails_or_hangs_does_not_hide_the_write() {
    let verify = Verify::new(|path| async move {
        if path.ends_with("hangs") { pending().await } else { Err("no licence".into()) }
    });
    let calls = [write("fails", ""), write("hangs", "")];
    let results = verified(verify.timeout(Duration::from_secs(200)), calls).await;
    assert_eq!(
        notes(&results),
        [
            "The file is saved, but its check failed to run: no licence",
            "The file is saved, but its check took over 200s.",
        ]
    );
    assert!(results.iter().all(|result| result.text().starts_with("Created")));
}

#[tokio::test]
async fn a_program_reports_by_its_exit_status() {
    let calls = [write("-n $(x).sh", "if then"), write("good.sh", "echo")];
    let results = verified(Verify::command("sh", ["-n"]), calls).await;
    let notes = notes(&results);
    assert!(notes[0].contains("found:") && notes[0].contains("-n $(x).sh"), "{notes:?}");
    assert!(notes[0].to_lowercase().contains("syntax error"), "{notes:?}");
    assert_eq!(notes[1], "");
}

#[tokio::test]
async fn a_missing_program_is_named() {
    let results = verified(Verify::command("no-such-linter", ["-q"]), [write("a", "")]).await;
    let note = notes(&results)[0];
    assert!(note.contains("failed to run") && note.contains("no-such-linter"), "{note}");
}
