//! What `write_file` may replace, and what the file keeps.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use headstart::{
    message::{CallStatus, ToolResult},
    policy::{Hooks, Mode, Permissions, Verdict},
    store::MemoryStore,
};
use headstart_sim::{Sim, Turn};
use serde_json::json;

use crate::support::{Call, Folder, edit, overwrite, read, results, run, write};

fn page(offset: u64, limit: u64) -> Call {
    ("read_file", json!({"path": "a", "offset": offset, "limit": limit}))
}

/// A model that makes one call in each reply.
fn one_by_one(calls: impl IntoIterator<Item = Call>) -> Sim {
    let turns = calls.into_iter().map(|(tool, input)| Turn::new().call(tool, input));
    Sim::new(turns.chain(["Done.".into()]))
}

/// The result of the last of `calls`, which are made in one reply each.
async fn last_of(folder: &Folder, calls: impl IntoIterator<Item = Call>) -> ToolResult {
    results(&run(folder.agent_of(one_by_one(calls))).await).pop().unwrap()
}

#[tokio::test]
async fn a_file_is_replaced_only_once_the_model_has_seen_all_of_it() {
    let long: String = (0..50).map(|n| format!("{n}.\n")).collect();
    let cat = ("bash", json!({"command": "cat a"}));
    for (before, unseen_from) in [
        (vec![], Some(1)),
        (vec![read("b")], Some(1)),
        (vec![page(1, 20)], Some(21)),
        (vec![page(1, 20), page(22, 99)], Some(21)),
        (vec![edit("a", "\n30.", "\nx")], Some(1)),
        (vec![read("./a")], None),
        (vec![page(21, 99), page(1, 20)], None),
        (vec![cat], None),
        (vec![read("a"), edit("a", "\n30.", "\nx\ny")], None),
        (vec![overwrite("a", "mine")], None),
    ] {
        let folder = Folder::new().file("a", &long).file("b", "0.\nother\n");
        let result = last_of(&folder, before.iter().cloned().chain([write("a", "new")])).await;
        assert_eq!(folder.text("a") == "new", unseen_from.is_none(), "{before:?}");
        if let Some(line) = unseen_from {
            assert!(result.text().contains(&format!("from line {line} on")), "{}", result.text());
        }
    }
}

#[tokio::test]
async fn a_read_in_the_writes_own_reply_has_shown_the_model_nothing() {
    let folder = Folder::new().file("a", "notes\n");
    assert!(folder.calls([read("a"), write("a", "new")]).await[1].is_error());
    assert_eq!(folder.text("a"), "notes\n");
}

#[tokio::test]
async fn nothing_is_lost_by_replacing_an_empty_file_or_the_same_text() {
    let folder = Folder::new().file("empty", "").file("same", "x\n");
    folder.finishes(write("empty", "x\n")).await;
    folder.finishes(write("same", "x\n")).await;
}

#[tokio::test]
async fn what_the_user_saves_meanwhile_survives() {
    for saved in ["one\ntwo\nthree\n", "one\n2\n", "one\n", "two\none\n"] {
        for first in [read("a"), overwrite("a", "one\ntwo\n")] {
            let folder = Folder::new().file("a", "one\ntwo\n");
            let (path, is_first) = (folder.path("a"), Arc::new(Mutex::new(true)));
            let user = Hooks::new().after_call(move |_, result| {
                if std::mem::take(&mut *is_first.lock().unwrap()) {
                    fs::write(&path, saved).unwrap();
                }
                async { Ok(result) }
            });
            run(folder.agent_of(one_by_one([first, write("a", "new")])).hooks(user)).await;
            assert_eq!(folder.text("a"), saved);
        }
    }
}

#[tokio::test]
async fn a_resumed_session_knows_what_it_has_read() {
    let (folder, store) = (Folder::new().file("a", "old\n"), MemoryStore::new());
    for call in [read("a"), write("a", "new\n")] {
        let agent = folder.agent([call]).store(store.clone()).build().unwrap();
        let session = agent.open("s").await.unwrap();
        session.send("Go.").await.unwrap();
        session.close().await;
    }
    assert_eq!(folder.text("a"), "new\n");
}

#[tokio::test]
async fn discarding_unseen_content_needs_approval() {
    let folder = Folder::new().file("a", "old\n").file("b", "other\n");
    let calls = [overwrite("a", "x"), read("b"), overwrite("b", "x"), overwrite("new", "x")];
    let agent = folder.agent_of(one_by_one(calls));
    let outcome = run(agent.permissions(Permissions::new(Mode::AcceptEdits))).await;
    let denied = results(&outcome).into_iter().map(|it| it.status == CallStatus::Denied);
    assert!(denied.eq([true, false, false, false]));
    assert_eq!([folder.text("a"), folder.text("b")], ["old\n", "x"]);
}

#[tokio::test]
async fn an_approval_of_a_harmless_write_does_not_cover_a_later_save() {
    let folder = Folder::new();
    let path = folder.path("a");
    let permissions = Permissions::new(Mode::Default).approver(move |_| {
        fs::write(&path, "the user's").unwrap();
        async { Ok(Verdict::Allow) }
    });
    run(folder.agent([overwrite("a", "new")]).permissions(permissions)).await;
    assert_eq!(folder.text("a"), "the user's");
}

#[tokio::test]
async fn only_a_write_that_replaces_a_file_is_irreversible() {
    let folder = Folder::new().file("a", "old");
    let outcome = run(folder.agent([write("a", "x"), write("new", "x")])).await;
    let effects = outcome.timeline.calls.into_iter().flat_map(|call| call.effects);
    assert!(effects.map(|effects| effects.is_irreversible()).eq([true, false]));
}

#[tokio::test]
async fn a_rewrite_keeps_the_mark_the_encoding_and_the_line_ends() {
    type Case = (&'static [u8], Option<&'static str>, &'static str, &'static [u8]);
    let cases: [Case; 8] = [
        (b"a\r\nb\r\n", None, "a\nc\n", b"a\r\nc\r\n"),
        (b"a\nb\n", None, "a\r\nc\r\n", b"a\nc\n"),
        (b"a\nb\r\nc\n", None, "new\na\nb\nc\n", b"new\na\nb\r\nc\n"),
        (b"no line end", None, "a\r\n", b"a\r\n"),
        (b"\xef\xbb\xbfa\r", None, "b\n", b"\xef\xbb\xbfb\r"),
        (b"\xef\xbb\xbfa", None, "\u{feff}b", b"\xef\xbb\xbfb"),
        (b"\xff\xfea\0\n\0", None, "é\n", b"\xff\xfe\xe9\0\n\0"),
        (b"Plze\xf2\n", Some("windows-1250"), "město\n", b"m\xecsto\n"),
    ];
    for (before, encoding, content, after) in cases {
        let folder = Folder::new().file("a", before);
        let read = ("read_file", json!({"path": "a", "encoding": encoding}));
        let write = ("write_file", json!({"path": "a", "content": content, "encoding": encoding}));
        last_of(&folder, [read, write]).await;
        assert_eq!(folder.bytes("a").escape_ascii().to_string(), after.escape_ascii().to_string());
    }
}

#[tokio::test]
async fn a_file_in_an_unknown_encoding_is_replaced_only_in_a_named_one() {
    let folder = Folder::new().file("a", b"caf\xe9");
    assert!(folder.fails(overwrite("a", "thé")).await.contains("line 1 is not UTF-8"));
    let input = json!({"path": "a", "content": "thé", "encoding": "utf-8"});
    assert!(folder.fails(("write_file", input)).await.contains("set `overwrite`"));
    let input = json!({"path": "a", "content": "thé", "encoding": "utf-8", "overwrite": true});
    folder.finishes(("write_file", input)).await;
    assert_eq!(folder.text("a"), "thé");
}

/// The temporary folder's file system must have ACLs.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_file_keeps_its_acl_and_gains_none() {
    const ACCESS: &str = "system.posix_acl_access";
    // The owner and user 1234 may read and write. Each entry is a tag, permissions and an id.
    let entries = [(1, 6, !0), (2, 6, 1234), (4, 0, !0), (0x10, 6, !0), (0x20, 0, !0_u32)];
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        acl.extend([tag, 0, permissions, 0].into_iter().chain(id.to_le_bytes()));
    }
    let folder = Folder::new().file("shared", "1").file("plain", "1");
    xattr::set(folder.path("shared"), ACCESS, &acl).unwrap();
    xattr::set(folder.path(""), "system.posix_acl_default", &acl).unwrap();

    for name in ["shared", "plain"] {
        folder.finishes(edit(name, "1", "2")).await;
        folder.finishes(overwrite(name, "3")).await;
    }
    assert_eq!(xattr::get(folder.path("shared"), ACCESS).unwrap(), Some(acl));
    assert_eq!(xattr::get(folder.path("plain"), ACCESS).unwrap(), None);
}
