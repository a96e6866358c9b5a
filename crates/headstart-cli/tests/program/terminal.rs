//! Approvals and `chat`, on a terminal.

use headstart_sim::{Fault, Gate, Sim, Turn};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    support::{LINGER, Rig, count, shell, signal, until},
    tty::Tty,
};

const ASKING: &str = "or n and a reason]";

fn write(path: &str) -> serde_json::Value {
    json!({"path": path, "content": format!("in {path}\n")})
}

async fn chat(rig: &Rig, flags: &[&str]) -> Tty {
    let tty = Tty::start(rig.command(&[&["chat"], flags].concat()));
    tty.ends_with(">").await;
    tty
}

#[tokio::test]
async fn questions_come_one_at_a_time_and_each_answer_reaches_its_call() {
    for term in ["xterm", "dumb"] {
        let writes = Turn::new().call("write_file", write("a")).call("write_file", write("b"));
        let rig = Rig::new([writes, "Done.".into()]).await;
        let mut command = rig.command(&["run", "Write."]);
        command.env("TERM", term);
        let mut tty = Tty::start(command);

        let screen = tty.ends_with(ASKING).await;
        assert_eq!(screen.matches("│ +in ").count(), 1, "{screen}");
        let (first, second) = if screen.contains("│ +in a") { ("a", "b") } else { ("b", "a") };
        tty.type_in("y\r");
        tty.shows(|it| {
            it.split_once(&format!("│ +in {second}")).is_some_and(|it| it.1.contains(ASKING))
        })
        .await;
        tty.type_in("n, not that one\r");

        assert_eq!(tty.exit().await, 0);
        assert!(rig.path(first).exists() && !rig.path(second).exists());
        assert_eq!(count(&rig.requests()[1], "and wrote: n, not that one"), 1);
    }
}

#[tokio::test]
async fn a_question_shows_the_whole_command_with_nothing_hidden() {
    let rig = Rig::new([shell("touch x\r\x1b[2Kls \u{2067}\ntouch y")]).await;
    let mut tty = Tty::start(rig.command(&["run", "Go."]));

    let screen = tty.ends_with(ASKING).await;

    assert!(screen.contains("│ touch x\\r\\u{1b}[2Kls \\u{2067}\n│ touch y\n"), "{screen}");
    signal(&tty.child, Signal::INT);
    assert_eq!(tty.exit().await, 130);
    assert!(!rig.path("y").exists());
}

#[tokio::test]
async fn a_question_goes_away_with_its_call() {
    let (breaks, again) = (Gate::new(), Gate::new());
    let rig = Rig::new([
        Turn::new().call("write_file", write("a")).gate(&breaks).fail(Fault::Error),
        Turn::new().gate(&again).call("write_file", write("b")),
        "Done.".into(),
    ])
    .await;
    let mut tty = chat(&rig, &["--dispatch=eager"]).await;
    tty.type_in("Write.\r");
    tty.ends_with(ASKING).await;
    tty.type_in("y");
    tty.ends_with("] y").await;

    breaks.open();
    tty.shows(|screen| screen.ends_with("> y") && !screen.contains(ASKING)).await;
    again.open();
    tty.shows(|screen| screen.contains("│ +in b")).await;

    // That "y" was meant for the first question, so it must not answer the second.
    tty.type_in("\r");
    tty.ends_with(ASKING).await;
    tty.type_in("n\r");
    tty.shows(|screen| screen.contains("Done.")).await;
    assert!(!rig.path("a").exists() && !rig.path("b").exists());
}

#[tokio::test]
async fn typing_during_a_reply_queues_a_message_and_leaves_both_whole() {
    let (half, end) = (Gate::new(), Gate::new());
    let reply = Turn::new().text("One line.\nAnd an").gate(&half).text("other.\nMore.").gate(&end);
    let rig = Rig::new([reply, "Got it.".into()]).await;
    let mut tty = chat(&rig, &[]).await;
    tty.type_in("Talk.\r");
    tty.shows(|screen| screen.contains("And an")).await;

    tty.type_in("lso thsi");
    tty.ends_with("> lso thsi").await;
    half.open();
    tty.shows(|screen| screen.contains("More.") && screen.ends_with("> lso thsi")).await;
    tty.type_in("\x7f\x7fis\x01A\r");
    tty.shows(|screen| screen.contains("Queued")).await;
    end.open();

    let screen = tty.shows(|it| it.contains("tokens in") && it.ends_with("\n>")).await;
    let lines: Vec<_> = screen.lines().skip(1).take(7).collect();
    let queued = "Queued: the model reads it after this step.";
    let expected =
        ["> Talk.", "One line.", "And another.", "> Also this", queued, "More.", "Got it."];
    assert_eq!(lines, expected);
    assert_eq!(rig.requests()[1].last_user_text(), "Also this");
    tty.type_in("\x04");
    assert_eq!(tty.exit().await, 0);
}

#[tokio::test]
async fn an_aside_is_answered_while_a_command_runs_and_ctrl_c_stops_the_command() {
    let rig = Rig::with(Sim::from_fn(|asked| match asked.last_user_text() {
        "Wait." => shell(LINGER),
        text if text.contains("Still there?") => "Yes.".into(),
        _ => "Noon.".into(),
    }))
    .await;
    let mut tty = chat(&rig, &["--allow=bash"]).await;
    tty.type_in("Wait.\r");
    let command = rig.process("pid").await;
    tty.shows(|screen| screen.contains("running")).await;

    tty.type_in("/aside What time is it?\r");
    tty.shows(|screen| screen.contains("┆ Noon.") && screen.contains("running")).await;
    signal(&tty.child, Signal::INT);
    tty.shows(|screen| screen.contains("Interrupted.")).await;
    command.gone().await;

    tty.type_in("Still there?\r");
    tty.shows(|screen| screen.contains("Yes.")).await;
    assert_eq!(count(&rig.requests()[2], "What time is it?"), 1);
    tty.type_in("/exit\r");
    assert_eq!(tty.exit().await, 0);
}

#[tokio::test]
async fn a_paste_and_a_burst_of_keys_arrive_whole() {
    let rig = Rig::new(["Read."]).await;
    let mut tty = chat(&rig, &[]).await;
    let burst = "x".repeat(3000);

    tty.type_in(&format!("\x1b[200~one\rtwo\x1b[201~{burst}\r"));

    tty.shows(|screen| screen.contains("Read.")).await;
    assert_eq!(rig.requests()[0].last_user_text(), format!("one\ntwo{burst}"));
}

#[tokio::test]
async fn a_queued_message_survives_a_kill() {
    let rig = Rig::new([shell(LINGER), "Resumed.".into()]).await;
    let mut tty = chat(&rig, &["--allow=bash", "--session=s.jsonl"]).await;
    tty.type_in("Deploy.\r");
    let _orphan = rig.process("pid").await;
    tty.type_in("Then tag it.\r");
    tty.shows(|screen| screen.contains("Queued")).await;

    tty.child.kill().await.unwrap();

    rig.run(&["run", "--allow=bash", "--session=s.jsonl"]).await.expect(0);
    assert_eq!(count(&rig.requests()[1], "Then tag it."), 1);
    assert_eq!(rig.read("pid").lines().count(), 1);
}

#[tokio::test]
async fn a_narrow_terminal_gets_whole_words_and_a_margin_on_every_row() {
    let reply = Turn::new().text("These words do not fit on one row of this terminal.");
    let command = format!("touch x #{}? ls", " ".repeat(28));
    let rig = Rig::new([reply.call("bash", json!({"command": command})), "Done.".into()]).await;
    let mut tty = Tty::sized(rig.command(&["run", "Go."]), 20, 40);

    let screen = tty.shows(|it| it.ends_with(ASKING) && !it.contains("needs approval")).await;

    let rows: Vec<_> = screen.lines().take(5).collect();
    let answer = ["These words do not fit on one row of", "this terminal."];
    assert_eq!(rows[..2], answer);
    assert_eq!(rows[2..], ["? bash needs your approval:", "│ touch x #", "↳ ? ls"]);
    tty.type_in("n\r");
    tty.shows(|screen| screen.contains("\nAllow bash touch x #")).await;
}

#[tokio::test]
async fn json_on_a_terminal_is_not_broken_between_words() {
    let text = "word ".repeat(30);
    let rig = Rig::new([text.as_str()]).await;
    let tty = Tty::start(rig.command(&["run", "Go.", "--json"]));
    tty.shows(|it| it.split_once("run_finished").is_some_and(|it| it.1.contains(&text))).await;
}

#[tokio::test]
async fn leaving_says_what_was_cut_short_and_resuming_says_that_it_is_unfinished() {
    let rig = Rig::new([shell(LINGER)]).await;
    let flags = ["--allow=bash", "--session=s.jsonl"];
    let mut tty = chat(&rig, &flags).await;
    tty.type_in("Deploy.\r");
    let command = rig.process("pid").await;

    tty.type_in("\x04");

    assert_eq!(tty.exit().await, 0);
    tty.shows(|screen| screen.contains("may have taken effect")).await;
    command.gone().await;
    chat(&rig, &flags).await.shows(|screen| screen.contains("work is unfinished")).await;
}

#[tokio::test]
async fn a_chat_connects_before_the_first_message_and_streams_a_reply_that_may_be_void() {
    let rig = Rig::new([Turn::new().text("Half").fail(Fault::Error), "Whole.".into()]).await;
    let mut tty = chat(&rig, &[]).await;
    until(|| rig.server.connections() == 1).await;
    assert!(rig.requests().is_empty());

    tty.type_in("Hi.\r");
    tty.shows(|it| it.contains("Half\nThe reply above is void") && it.contains("Whole.")).await;
}

#[tokio::test]
async fn always_shows_its_rule_and_settles_only_the_calls_that_it_matches() {
    let turns = ["touch a", "touch a", "rm a"].map(shell);
    let rig = Rig::new(turns.into_iter().chain(["Done.".into()])).await;
    let mut tty = Tty::start(rig.command(&["run", "Go."]));

    let screen = tty.ends_with("Allow? [y, a, or n and a reason]").await;
    assert!(screen.contains("a = always, in this session: bash(touch a)"), "{screen}");
    tty.type_in("a\r");
    let screen = tty.shows(|it| it.contains("│ rm a") && it.ends_with(ASKING)).await;
    tty.type_in("n\r");

    assert_eq!(screen.matches("needs your approval").count(), 2, "{screen}");
    assert_eq!(tty.exit().await, 0);
    assert!(rig.path("a").exists());
}
