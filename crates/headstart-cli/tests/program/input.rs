//! What reaches the model besides the prompt: piped text, `AGENTS.md` and the system prompt.

use std::{
    fs::{self, File},
    io::{Seek, SeekFrom},
    os::unix::fs::symlink,
    process::Stdio,
};

use headstart_sim::{Gate, Turn};
use tokio::io::AsyncWriteExt;

use crate::support::{Rig, ended, soon};

/// `text` in each form that needs no guess.
fn saved_forms(text: &str) -> [Vec<u8>; 4] {
    let marked = format!("\u{feff}{text}");
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
    [text.into(), marked.as_bytes().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
}

/// Windows-1252, and UTF-16 without a mark.
const AMBIGUOUS: [&[u8]; 2] = [b"\xa35 for M\xfcller", b"H\0i\0"];

#[tokio::test]
async fn piped_text_is_decoded_or_refused() {
    let rig = Rig::new(["Yes."; 12]).await;
    for (args, expected) in [
        (&["run", "Review."][..], "Review.\n\n£5 for Müller"),
        (&["run", "-"], "£5 for Müller"),
        (&["chat"], "£5 for Müller"),
    ] {
        for bytes in saved_forms("£5 for Müller") {
            rig.feed(args, bytes).await.expect(0);
            assert_eq!(rig.requests().last().unwrap().last_user_text(), expected);
        }
        for bytes in AMBIGUOUS {
            assert!(!rig.feed(args, bytes).await.says("byte-order mark").status.success());
        }
    }
    assert_eq!(rig.requests().len(), 12);
}

#[tokio::test]
async fn an_idle_pipe_is_not_waited_for_and_late_text_fails_the_run() {
    for (late, code) in [("", 0), ("a diff", 1)] {
        let gate = Gate::new();
        let rig = Rig::new([Turn::new().gate(&gate).text("Fine.")]).await;
        let mut run = rig.command(&["run", "Review."]).stdin(Stdio::piped()).spawn().unwrap();
        let mut pipe = run.stdin.take().unwrap();
        soon(gate.reached()).await;
        pipe.write_all(late.as_bytes()).await.unwrap();
        gate.open();
        ended(run).await.expect(code).says("--stdin");
    }
}

#[tokio::test]
async fn a_file_is_read_unless_a_shell_loop_is_part_way_through_it() {
    let rig = Rig::new(["Yes."; 2]).await;
    rig.write("list", "one\ntwo\n");
    for (start, expected) in [(0, "Go.\n\none\ntwo\n"), (4, "Go.")] {
        let mut file = File::open(rig.path("list")).unwrap();
        file.seek(SeekFrom::Start(start)).unwrap();
        ended(rig.command(&["run", "Go."]).stdin(file).spawn().unwrap()).await.expect(0);
        assert_eq!(rig.requests().last().unwrap().last_user_text(), expected);
    }
}

#[tokio::test]
async fn an_unknown_command_is_an_error_and_a_path_is_not() {
    let rig = Rig::new(["One.", "Two.", "Three."]).await;
    rig.run(&["run", "/reveiw lib.rs"]).await.expect(2).says("There is no /reveiw");
    let chat = rig.feed(&["chat"], "/reveiw lib.rs\n/etc/hosts is odd\n /tmp is full\n").await;
    assert_eq!(chat.expect(1).says("There is no /reveiw").out, "One.\nTwo.\n");
    rig.feed(&["run", "-"], "/* Is this comment true? */").await.expect(0);
}

#[tokio::test]
async fn a_role_of_ones_own_keeps_the_rest_of_the_system_prompt() {
    let rig = Rig::new(["Yes."; 4]).await;
    rig.write("AGENTS.md", "Above the repository.");
    rig.write("repo/.git/HEAD", "");
    rig.write("repo/api/AGENTS.md", "Inner.");
    for bytes in saved_forms("Outer,\r\nfür all.") {
        fs::write(rig.path("repo/AGENTS.md"), bytes).unwrap();
        rig.run(&["run", "Hi.", "--cwd=repo/api", "--system=Be terse."]).await.expect(0);
        let request = rig.requests().pop().unwrap();
        let mut rest = request.system();
        assert!(!rest.contains("coding agent") && !rest.contains("Above"), "{rest}");
        let os = std::env::consts::OS;
        for part in
            ["Be terse.", "one reply", "repo/api.", os, "Today is 20", "Outer,\nfür", "Inner."]
        {
            rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in {rest:?}")).1;
        }
    }
}

#[tokio::test]
async fn instructions_that_are_ambiguous_or_link_to_a_secret_are_refused() {
    let rig = Rig::new(["Yes."]).await;
    rig.write("repo/CLAUDE.md", "Shared.");
    rig.write("repo/.env", "KEY=1");
    rig.write("private.md", "Private.");
    let (file, run) = (rig.path("repo/AGENTS.md"), ["run", "Hi.", "--cwd=repo"]);
    for (target, code) in [("../private.md", 2), (".env", 2), ("CLAUDE.md", 0)] {
        symlink(target, &file).unwrap();
        rig.run(&run).await.expect(code);
        fs::remove_file(&file).unwrap();
    }
    fs::write(&file, AMBIGUOUS[0]).unwrap();
    rig.run(&run).await.expect(2).says("AGENTS.md").says("byte-order mark");
    let [request] = rig.requests().try_into().unwrap();
    assert!(request.system().ends_with("Shared."));
}

#[tokio::test]
async fn instructions_that_a_rule_denies_are_left_out() {
    let rig = Rig::new(["Yes."; 4]).await;
    rig.write("repo/CLAUDE.md", "Heron.");
    symlink("CLAUDE.md", rig.path("repo/AGENTS.md")).unwrap();
    for (rule, is_sent) in [
        ("read_file(AGENTS.md)", false),
        ("read_file(./CLAUDE.md)", false),
        ("read_file", false),
        ("write_file(*.md)", true),
    ] {
        let run = rig.run(&["run", "Hi.", "--cwd=repo", "--deny", rule]).await;
        run.expect(0).says(if is_sent { "" } else { "AGENTS.md is left out" });
        assert_eq!(rig.requests().pop().unwrap().system().contains("Heron."), is_sent, "{rule}");
    }
}
