//! Files as people really save them.

use serde_json::json;

use crate::support::{Call, Folder, edit, read};

type Save = fn(&str) -> Vec<u8>;

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

/// Those that need no name.
const ENCODINGS: [(&str, Save); 4] = [
    ("UTF-8", |text| text.into()),
    ("UTF-8 with a BOM", |text| format!("\u{feff}{text}").into()),
    ("UTF-16LE", |text| utf16(&format!("\u{feff}{text}"), u16::to_le_bytes)),
    ("UTF-16BE", |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
];

#[tokio::test]
async fn every_encoding_and_line_end_reads_the_same_and_survives_an_edit() {
    for (encoding, save) in ENCODINGS {
        for (line_end, last) in [("\n", "\n"), ("\r\n", "\n"), ("\r", "\n"), ("\r\n", "")] {
            let saved = |text: &str| save(&format!("{text}{last}").replace('\n', line_end));
            let case = format!("{encoding}, {line_end:?}, {last:?}");
            let folder = Folder::new().file("a", saved("one\ncafé\nend"));
            let grep = ("grep", json!({"pattern": "^café$"}));
            let results =
                folder.calls([read("a"), grep, edit("a", "café\nend", "thé\nà\nend.")]).await;

            let shown = results[0].text();
            assert_eq!(shown, "     1\tone\n     2\tcafé\n     3\tend", "{case}");
            assert_eq!(results[1].text(), "a:2:café", "{case}");
            assert_eq!(folder.bytes("a"), saved("one\nthé\nà\nend."), "{case}");
        }
    }
}

#[tokio::test]
async fn an_edit_changes_only_the_bytes_asked_for() {
    type Case = (&'static [u8], &'static str, &'static str, &'static [u8]);
    let cases: [Case; 7] = [
        (b"x\r\nx\ny\r\nx\n", "x\nx\ny", "x\ny", b"x\r\ny\r\nx\n"),
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\r\nb", "x\r\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\n"),
        // Mixed line ends: kept lines keep theirs, and a new line takes its neighbour's.
        (b"a\nb\r\nc\nd\r\n", "a\nb\nc\nd", "A\nnew\nb\nc\nD", b"A\nnew\r\nb\r\nc\nD\r\n"),
        (b"a\nb\r\nc\n", "b", "b\nb2", b"a\nb\r\nb2\r\nc\n"),
        (b"a\r\nb\nc", "a\nb\n", "x\ny\n", b"x\r\ny\nc"),
        // A lone CR among LFs is no line end.
        (b"10%\r99%\nok\n", "ok", "ok\n!", b"10%\r99%\nok\n!\n"),
        (b"\xff\xfea\0!\0", "a", "😀", b"\xff\xfe\x3d\xd8\0\xde!\0"),
    ];
    for (before, old, new, after) in cases {
        let folder = Folder::new().file("a", before);
        folder.finishes(edit("a", old, new)).await;
        assert_eq!(folder.bytes("a").escape_ascii().to_string(), after.escape_ascii().to_string());
    }
}

#[tokio::test]
async fn no_character_or_line_end_is_split_between_two_reads() {
    for (encoding, save) in &ENCODINGS[..3] {
        for shift in 0..6 {
            let text = format!("{}\r\n{}end", "x".repeat(shift), "😀\r\n".repeat(12_000));
            let folder = Folder::new().file("a", save(&text));
            let found = folder.finishes(("grep", json!({"pattern": "[^😀x]"}))).await;
            assert_eq!(found, "a:12002:end", "{encoding}, shifted by {shift}");
        }
    }
}

#[tokio::test]
async fn every_occurrence_keeps_the_line_ends_around_it() {
    let folder = Folder::new().file("a", "x\r\nx\ny\r\nx");
    let input = json!({"path": "a", "old_text": "x", "new_text": "1\n2", "replace_all": true});
    folder.finishes(("edit_file", input)).await;
    assert_eq!(folder.text("a"), "1\r\n2\r\n1\n2\ny\r\n1\r\n2");
}

fn saved_in(label: &str, text: &str) -> Vec<u8> {
    match label {
        "utf-16be" => utf16(text, u16::to_be_bytes),
        _ => encoding_rs::Encoding::for_label(label.as_bytes()).unwrap().encode(text).0.into(),
    }
}

fn naming(encoding: &str, (tool, mut input): Call) -> Call {
    input["encoding"] = encoding.into();
    (tool, input)
}

/// In Shift JIS, GBK and Big5, the second byte of a character can be that of `C` or `\`.
#[tokio::test]
async fn another_encoding_is_never_guessed_and_is_exact_once_it_is_named() {
    for (label, comment, word) in [
        ("Shift_JIS", "マイナスの値を表示する", "表示"),
        ("GBK", "这个函数用来显示负数的值", "显示"),
        ("Big5", "這個功能用來顯示負數的值", "顯示"),
        ("cp1250", "město Plzeň", "Plzeň"),
        ("Windows-1252", "Größe der Änderung in €", "Größe"),
        ("utf-16be", "Größe", "Größe"),
    ] {
        let text = format!("C = 2\r\n// {comment}\r\n");
        let folder = Folder::new().file("a", saved_in(label, &text));
        let all = json!({"path": "a", "old_text": "C", "new_text": word, "replace_all": true});
        let calls = [read("a"), ("grep", json!({"pattern": word})), ("edit_file", all)];

        let unnamed = folder.calls(calls.clone()).await;
        assert!(unnamed.iter().all(|it| it.text().contains("`encoding`")), "{unnamed:?}");
        assert!(unnamed[0].is_error() && unnamed[2].is_error());
        assert_eq!(folder.bytes("a"), saved_in(label, &text));

        let named = folder.calls(calls.map(|call| naming(label, call))).await;
        assert_eq!(named[0].text(), format!("     1\tC = 2\n     2\t// {comment}"));
        assert_eq!(named[1].text(), format!("a:2:// {comment}"));
        assert_eq!(folder.bytes("a"), saved_in(label, &text.replace('C', word)), "{label}");
    }
}

#[tokio::test]
async fn a_damaged_log_names_its_line_and_can_still_be_read() {
    let log = ["plain\n".repeat(50_000).as_bytes(), b"bad \xff\n"].concat();
    let folder = Folder::new().file("a", log).file("export", "ada\0,London\n");
    assert!(folder.fails(read("a")).await.starts_with("a: line 50001 is not UTF-8."));
    let shown = folder.finishes(naming("utf-8", read("a"))).await;
    assert!(shown.contains("bad \u{FFFD}\n[\u{FFFD} stands for bytes"), "{shown}");

    folder.finishes(naming("utf-8", edit("export", "ada", "eve"))).await;
    assert_eq!(folder.text("export"), "eve\0,London\n");
}

#[tokio::test]
async fn an_edit_that_the_encoding_would_not_keep_is_refused() {
    let japanese = saved_in("Shift_JIS", "// 表示\nC = 2\n");
    // Windows has two codes for `≒`, and an encoder writes the other one.
    let with_duplicate = [&japanese[..], b"// \x87\x90\n"].concat();
    for (bytes, encoding, new, cause) in [
        (&japanese[..], "sjis", "¥2", "Shift_JIS has no '¥'"),
        (&japanese[..], "sjis", "é", "Shift_JIS has no 'é'"),
        (&with_duplicate[..], "sjis", "3", "would change bytes outside the edit"),
        (&japanese[..], "utf-8", "3", "line 1 is not UTF-8"),
        (b"\xff\xfe\0\xd82\0", "", "3", "line 1 is not UTF-16LE"),
        (b"\xff\xfe\0\0\x32\0\0\0", "", "3", "UTF-32"),
        (b"2", "utf-32", "3", "the encoding \"utf-32\" is not known"),
    ] {
        let folder = Folder::new().file("a", bytes);
        let error = folder.fails(naming(encoding, edit("a", "2", new))).await;
        assert!(error.contains(cause), "{error}");
        assert_eq!(folder.bytes("a"), bytes);
    }
}

#[tokio::test]
async fn a_legacy_encoding_is_not_believed_of_a_unicode_file() {
    let text = format!("{}café\n", "plain\n".repeat(20_000));
    for (encoding, save) in ENCODINGS {
        let folder = Folder::new().file("a", save(&text)).file("b", b"caf\xe9\n");
        let write = ("write_file", json!({"path": "a", "content": "thé", "overwrite": true}));
        for call in [edit("a", "caf", "é"), write] {
            let error = folder.fails(naming("windows-1252", call)).await;
            assert!(error.contains("so it is not windows-1252"), "{encoding}: {error}");
        }
        assert_eq!(folder.bytes("a"), save(&text), "{encoding}");
        let grep = naming("windows-1252", ("grep", json!({"pattern": "café"})));
        assert_eq!(folder.finishes(grep).await, "a:20001:café\nb:1:café", "{encoding}");
    }
    let ascii = Folder::new().file("a", "cafe");
    ascii.finishes(naming("windows-1252", edit("a", "e", "é"))).await;
    assert_eq!(ascii.bytes("a"), b"caf\xe9");
}
