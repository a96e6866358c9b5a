//! Anthropic's text editor type.

use headstart::message::ToolResult;
use headstart_tools::text_editor;
use serde_json::{Value, json};

use crate::support::{Folder, results, run};

async fn command(folder: &Folder, input: Value) -> ToolResult {
    let agent = folder.agent([("str_replace_based_edit_tool", input)]).tool(text_editor());
    results(&run(agent).await).remove(0)
}

#[test]
fn it_is_declared_as_the_vendors_type() {
    let tool = text_editor();
    let vendor = tool.spec().vendor().unwrap();
    assert_eq!(vendor.wire, "anthropic");
    assert_eq!(vendor.json.as_str(), r#"{"type":"text_editor_20250728"}"#);
}

#[tokio::test]
async fn it_creates_replaces_and_views() {
    let folder = Folder::new();
    let path = "a/b/c";
    command(&folder, json!({"command": "create", "path": path, "file_text": "x\ny?\nz\n"})).await;
    command(&folder, json!({"command": "str_replace", "path": path, "old_str": "?"})).await;

    let view = async |range| {
        command(&folder, json!({"command": "view", "path": path, "view_range": range})).await.text()
    };
    assert_eq!(view([2, -1]).await, "     2\ty\n     3\tz");
    assert_eq!(view([2, 2]).await, "     2\ty\n[More follows. Continue with offset 3.]");
    assert!(view([3, 2]).await.contains("view_range must be"));
    assert_eq!(command(&folder, json!({"command": "view", "path": "."})).await.text(), "a/\na/b/");
    let lacking = command(&folder, json!({"command": "create", "path": path})).await;
    assert!(lacking.is_error() && lacking.text().contains("create needs file_text"));
}

#[tokio::test]
async fn it_inserts_whole_lines() {
    for (before, line, text, after) in [
        ("\u{feff}a\r\nb\r\n", 0, "x", "\u{feff}x\r\na\r\nb\r\n"),
        ("a\nb\n", 1, "x\ny\n", "a\nx\ny\nb\n"),
        ("a\nb\n", 2, "x", "a\nb\nx\n"),
        ("a\r\nb", 2, "x\n", "a\r\nb\r\nx"),
        ("", 0, "x", "x\n"),
        ("a\n", 2, "x", "a\n"),
    ] {
        let folder = Folder::new().file("f", before);
        let input =
            json!({"command": "insert", "path": "f", "insert_line": line, "insert_text": text});
        assert_eq!(command(&folder, input).await.is_error(), before == after);
        assert_eq!(folder.text("f"), after);
    }
}

#[tokio::test]
async fn a_misspelt_replacement_deletes_nothing() {
    let folder = Folder::new().file("f", "a");
    let input = json!({"command": "str_replace", "path": "f", "old_str": "a", "new_text": "b"});
    assert!(command(&folder, input).await.text().contains("new_text"));
    assert_eq!(folder.text("f"), "a");
}
