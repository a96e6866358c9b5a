//! Reading, writing and editing, as the model sees them and as the disk does.

mod edits;
mod lookalikes;
mod overwrites;

use std::{
    fs::{self, File, Permissions},
    io::{Seek, SeekFrom, Write},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use headstart::message::{Block, Media};
use serde_json::json;

use crate::support::{Call, Entry, Folder, edit, overwrite, read, write};

/// One transparent pixel.
const PNG: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\
\0\0\0\nIDATx\x9cc\0\x01\0\0\x05\0\x01\r\n-\xb4\0\0\0\0IEND\xaeB`\x82";

fn page(path: &str, offset: u64, limit: u64) -> Call {
    ("read_file", json!({"path": path, "offset": offset, "limit": limit}))
}

#[tokio::test]
async fn a_read_numbers_its_lines_and_says_where_to_continue() {
    let folder = Folder::new().file("a", "one\ntwo\nthree");
    assert_eq!(folder.finishes(read("a")).await, "     1\tone\n     2\ttwo\n     3\tthree");
    assert_eq!(
        folder.finishes(page("a", 2, 1)).await,
        "     2\ttwo\n[More follows. Continue with offset 3.]"
    );
    assert_eq!(folder.finishes(page("a", 3, u64::MAX)).await, "     3\tthree");
    assert_eq!(folder.fails(page("a", 4, 1)).await, "a: there is no line 4: it has 3 lines.");
}

#[tokio::test]
async fn a_long_file_keeps_its_head_and_tail_and_counts_the_rest() {
    let folder =
        Folder::new().file("log", (1..=20_000).map(|n| format!("#{n}\n")).collect::<String>());
    let text = folder.finishes(read("log")).await;

    let lines: Vec<_> = text.lines().collect();
    let gap = lines.iter().position(|line| line.starts_with('[')).unwrap();
    let left_out = 20_000 - (lines.len() - 1);
    assert_eq!(
        lines[gap],
        format!("[{left_out} lines left out. Continue with offset {}.]", gap + 1)
    );
    assert_eq!((lines[0], lines[lines.len() - 1]), ("     1\t#1", " 20000\t#20000"));
    assert!(text.len() < 64_000);
}

#[tokio::test]
async fn the_gap_before_a_long_last_line_is_marked() {
    let folder = Folder::new().file("a", "x\n".repeat(7_000) + &"y".repeat(5_000));
    let text = folder.finishes(read("a")).await;
    let left_out = 7_001 - (text.lines().count() - 1);
    assert!(text.contains(&format!("[{left_out} lines left out.")) && text.contains("7001\tyyy"));
}

#[tokio::test]
async fn a_long_line_is_cut_between_characters() {
    let folder = Folder::new().file("a", format!("{}error: boom\n", "語".repeat(70_000)));
    let text = folder.finishes(read("a")).await;
    assert!(text.starts_with("     1\t語語") && text.ends_with("語error: boom"));
    assert!(text.contains("語\n[202014 bytes left out]\n語"), "{text}");
}

#[tokio::test]
async fn a_two_gigabyte_log_gives_its_head_and_tail() {
    let folder = Folder::new();
    let mut log = File::create(folder.path("log")).unwrap();
    log.write_all("started\n".repeat(10_000).as_bytes()).unwrap();
    log.seek(SeekFrom::Start(2 << 30)).unwrap();
    log.write_all(format!("{}crashed\n", "still going\n".repeat(500)).as_bytes()).unwrap();

    let text = folder.finishes(read("log")).await;
    assert!(text.starts_with("     1\tstarted\n") && text.ends_with("still going\ncrashed"));
    assert!(text.contains("2147489656 bytes is left out") && text.len() < 64_000);
    assert!(folder.fails(edit("log", "crashed", "ended")).await.contains("over 16 MiB"));
}

#[tokio::test]
async fn a_line_of_two_gigabytes_is_not_read_to_its_end() {
    let folder = Folder::new().file("a", "x".repeat(10_000));
    File::options().write(true).open(folder.path("a")).unwrap().set_len(2 << 30).unwrap();
    let text = folder.finishes(read("a")).await;
    assert!(text.contains("2147483648 bytes is left out") && text.len() < 12_000);
}

#[tokio::test]
async fn what_is_no_text_gets_a_clear_answer() {
    let folder = Folder::new()
        .file("folder/a", "")
        .file("binary", b"\x7fELF\x02\x01\x01\0\0\0\0\0")
        .file("strings", b"hello\0world\0")
        .file("empty.png", "")
        .file("cut.png", &PNG[..40])
        .link("loop", "loop");
    assert!(Command::new("mkfifo").arg(folder.path("fifo")).status().unwrap().success());

    assert_eq!(folder.finishes(read("empty.png")).await, "[The file is empty.]");
    for (path, cause) in [
        ("fifo", "a pipe"),
        ("folder", "a folder"),
        ("binary", "as binary files"),
        ("strings", "binary file"),
        ("cut.png", "cut short"),
        ("loop", "loop"),
        ("absent", "No such file"),
        ("~/notes", "not expanded"),
    ] {
        let error = folder.fails(read(path)).await;
        assert!(error.starts_with(path) && error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn images_and_pdfs_are_told_by_content_and_come_as_blocks() {
    let pdf = "%PDF-1.4\ntrailer\n<<>>\n%%EOF\n";
    let folder = Folder::new().file("a.jpg", PNG).file("b", pdf).file("c.png", "text");
    let results = folder.calls([read("a.jpg"), read("b"), read("c.png")]).await;
    assert_eq!(*results[0].content, [Block::Image(Media::from_bytes("image/png", PNG))]);
    assert_eq!(*results[1].content, [Block::Document(Media::from_bytes("application/pdf", pdf))]);
    assert_eq!(results[2].text(), "     1\ttext");
}

#[tokio::test]
async fn a_write_creates_its_folders_with_ordinary_modes() {
    let (folder, expected) = (Folder::new(), Folder::new().file("メモ/my notes/é.txt", "x\r\n"));
    let said = folder.finishes(write("メモ/my notes/é.txt", "x\r\n")).await;
    assert_eq!(said, "Created メモ/my notes/é.txt (3 bytes).");
    folder.finishes(write("top", "")).await;

    let expected = expected.file("top", "");
    assert_eq!(folder.snapshot(), expected.snapshot());
    let mode = |folder: &Folder| fs::metadata(folder.path("メモ")).unwrap().permissions();
    assert_eq!(mode(&folder), mode(&expected));
}

#[tokio::test]
async fn many_writes_share_a_new_folder() {
    let names: Vec<_> = (0..24).map(|n| format!("new/{}/deep/{n}", n % 3)).collect();
    let folder = Folder::new();
    folder.calls(names.iter().map(|name| write(name, name))).await;
    let expected = names.iter().fold(Folder::new(), |folder, name| folder.file(name, name));
    assert_eq!(folder.snapshot(), expected.snapshot());
}

#[tokio::test]
async fn a_script_edited_through_a_link_keeps_the_link_and_its_mode() {
    let folder = Folder::new().file("bin/run", "echo a\n").link("run", "bin/run");
    fs::set_permissions(folder.path("bin/run"), Permissions::from_mode(0o755)).unwrap();
    folder.calls([overwrite("run", "echo b\n"), edit("run", "b", "c")]).await;

    assert!(folder.path("run").is_symlink());
    let script = Entry::File { bytes: b"echo c\n".into(), mode: 0o100_755 };
    assert_eq!(folder.snapshot()[std::path::Path::new("project/bin/run")], script);
}

#[tokio::test]
async fn a_write_through_a_dangling_link_creates_its_target() {
    let folder = Folder::new().link("link", "later/file");
    assert_eq!(folder.finishes(write("link", "x")).await, "Created later/file (1 byte).");
    assert!(folder.path("link").is_symlink());
    assert_eq!(folder.text("link"), "x");
}

#[tokio::test]
async fn a_write_does_not_reach_another_hard_link() {
    let folder = Folder::new().file("../outside", "old");
    fs::hard_link(folder.path("../outside"), folder.path("inside")).unwrap();
    folder.finishes(overwrite("inside", "new")).await;
    assert_eq!([folder.text("inside"), folder.text("../outside")], ["new", "old"]);
}

#[tokio::test]
async fn every_occurrence_is_replaced_on_request() {
    let folder = Folder::new().file("a", "x\nb b\nb");
    let input = json!({"path": "a", "old_text": "b", "new_text": "bb", "replace_all": true});
    let said = folder.finishes(("edit_file", input)).await;
    assert_eq!(
        said,
        "Edited a: replaced 3 occurrences, the first at line 2.\n     1\tx\n     2\tbb bb\n     3\tbb"
    );
    assert_eq!(folder.text("a"), "x\nbb bb\nbb");
}

#[tokio::test]
async fn a_failed_write_or_edit_says_why_and_leaves_everything_as_it_was() {
    let folder = Folder::new()
        .file("a", "twice\n\tindented\ntwice\nooo\n")
        .file("decomposed", "cafe\u{301}")
        .file("latin", b"caf\xe9\n")
        .file("binary", b"a\0\0\0\x01")
        .file("locked", "x")
        .file("folder/b", "");
    fs::set_permissions(folder.path("locked"), Permissions::from_mode(0o444)).unwrap();
    let before = folder.snapshot();

    for (call, cause) in [
        (edit("a", "absent", "x"), "was not found"),
        (edit("a", "  indented", "x"), "different white space"),
        (edit("decomposed", "café", "x"), "composed differently"),
        (edit("a", "", "x"), "is empty"),
        (edit("a", "twice", "x"), "more than once (2 times), first on lines 1 and 3"),
        (edit("a", "oo", "x"), "more than once"),
        (edit("a", "ooo", "ooo"), "the same"),
        (edit("latin", "caf", "tea"), "line 1 is not UTF-8"),
        (edit("a", "     3\ttwice\n     4\tooo", "x"), "the line numbers that read_file adds"),
        (edit("a", "twice\n4\tooo\n", "x"), "the line numbers that read_file adds"),
        (edit("binary", "a", "b"), "binary"),
        (edit("new/absent", "a", "b"), "No such file"),
        (edit("locked", "x", "y"), "read-only"),
        (overwrite("locked", "y"), "read-only"),
        (write("folder", "x"), "is a folder"),
        (write("", "x"), "is a folder"),
        (write("new/", "x"), "names a folder"),
        (write("a/b", "x"), "Not a directory"),
        (write(&format!("new/deep/{}", "n".repeat(300)), "x"), "too long"),
        (write("new/nul\0", "x"), "NUL"),
    ] {
        let error = folder.fails(call).await;
        assert!(error.contains(cause), "{error}");
        assert_eq!(folder.snapshot(), before, "{error}");
    }
}

#[tokio::test]
async fn arguments_are_taken_as_models_write_them() {
    let folder = Folder::new().file("a", "one\ntwo\n");
    let edits = json!([{"old_text": "one", "new_text": 1}]).to_string();
    let results = folder
        .calls([
            ("read_file", json!({"path": "a", "offset": "2", "limit": 1.0, "reason": "To see"})),
            ("grep", json!({"pattern": "two", "context": null, "ignore_case": ""})),
            ("edit_file", json!({"path": "a", "edits": edits, "explanation": "Shorter"})),
            ("bash", json!({"command": "cat a", "description": "Show it"})),
            ("read_file", json!({"path": "a", "ofset": 2})),
        ])
        .await;
    assert_eq!([results[0].text(), results[1].text()], ["     2\ttwo", "a:2:two"]);
    assert_eq!(results[3].text(), "1\ntwo\n");
    assert!(results[4].is_error() && results[4].text().contains("ofset"));
}
