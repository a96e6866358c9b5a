//! Traces as users write and record them, and the figures that come out.

use std::{fs, path::Path, time::Duration};

use headstart::{
    Agent, Dispatch, Effects, ErrorKind, Resource,
    event::TimingTrace,
    policy::{Hooks, Permissions, Verdict},
    tool::raw_tool,
};
use headstart_replay::replay;
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

fn figures_at(path: &Path) -> Value {
    json!(replay(&[path]).unwrap())
}

fn figures(trace: impl AsRef<[u8]>) -> Value {
    figures_at(folder(&[("a.jsonl", trace.as_ref())]).path())
}

fn totals(figures: &Value) -> [u64; 4] {
    ["sequential_ms", "after_message_ms", "eager_reads_ms", "eager_ms"]
        .map(|key| figures[key].as_u64().unwrap())
}

/// One reply with a write, a read, an irreversible call and a read behind it, and then an answer.
fn session() -> String {
    let calls = json!([
        {"tool": "edit", "complete_ms": 200, "run_ms": 900, "writes": ["files/a"]},
        {"tool": "read", "complete_ms": 400, "run_ms": 1000, "reads": ["files/b"]},
        {"tool": "mail.send", "complete_ms": 600, "run_ms": 70, "writes": ["mail"], "irreversible": true},
        {"tool": "read", "complete_ms": 800, "run_ms": 30, "reads": ["mail/sent"]},
    ]);
    let rounds = json!([
        {"first_token_ms": 100, "end_ms": 1000, "prompt": true, "calls": calls},
        {"first_token_ms": 150, "end_ms": 500, "calls": []},
    ]);
    json!({"rounds": rounds}).to_string()
}

#[test]
fn a_report_has_the_totals_the_savings_and_the_split() {
    let plain = r#"{"rounds":[{"first_token_ms":500,"end_ms":1500,"calls":[]}]}"#;
    let folder = folder(&[("a.jsonl", format!("{}\n{plain}\n", session()).as_bytes())]);
    let report = replay(&[folder.path()]).unwrap();

    let figures = json!(report);
    assert_eq!(totals(&figures), [5000, 4000, 3900, 3400]);
    let savings = json!({"total": 15.0, "min": 0.0, "median": 0.0, "p90": 24.0, "max": 24.0});
    assert_eq!(figures["saved_percent"]["eager"], savings);
    let split = json!({"first_tokens": 750, "writing": 2250, "guards": 0, "tools": 900});
    assert_eq!(figures["eager_split_ms"], split);

    let text = report.to_string();
    assert!(text.starts_with("2 sessions in 1 file: 3 replies and 4 calls"), "{text}");
    assert!(text.contains("saves 2.50% against after-message, and 22.00% against sequential"));
    assert!(text.contains("· first tokens 19%   ░ writing 58%   █ tools 23%"), "{text}");
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
}

#[test]
fn hedging_is_estimated_from_the_first_tokens_of_the_same_file() {
    let round = |at| {
        let first_token = if at == 150 { 60_000 } else { 1000 };
        json!({"first_token_ms": first_token, "end_ms": first_token + 500, "calls": []})
    };
    let trace = json!({"rounds": (0..200).map(round).collect::<Vec<_>>()}).to_string();
    let report = replay(&[folder(&[("a.jsonl", trace.as_bytes())]).path()]).unwrap();

    // The stalled request is sent again after the usual second, and begins a second later.
    let figures = json!(report);
    let measured = ["eager_ms", "hedged_ms", "hedged_extra_requests"].map(|key| &figures[key]);
    assert_eq!(measured, [359_000, 301_000, 1]);
    assert!(report.to_string().contains("for 0.5% more requests. This is an estimate"), "{report}");
}

/// When a round ends, by comparing every pair of calls.
fn round_ms(round: &Value, mode: Dispatch) -> u64 {
    let number = |value: &Value| value.as_u64().unwrap();
    let overlap = |a: &Value, b: &Value| match (a[0].as_str(), b[0].as_str()) {
        (Some(a), Some(b)) => a == "*" || b == "*" || a.starts_with(b) || b.starts_with(a),
        _ => false,
    };
    let blocks = |a: &Value, b: &Value| {
        overlap(&a["writes"], &b["writes"]) || overlap(&a["writes"], &b["reads"])
    };
    let mut ends: Vec<(&Value, u64)> = Vec::new();
    for call in round["calls"].as_array().unwrap() {
        let is_early = call["irreversible"] == false
            && (mode == Dispatch::Eager && call["writes"][0] != "*"
                || mode == Dispatch::EagerReads && call["writes"].is_null());
        let mut start = number(if is_early { &call["complete_ms"] } else { &round["end_ms"] });
        for &(earlier, end) in &ends {
            if mode == Dispatch::Sequential || blocks(earlier, call) || blocks(call, earlier) {
                start = start.max(end);
            }
        }
        ends.push((call, start + number(&call["run_ms"])));
    }
    ends.into_iter().map(|(_, end)| end).fold(number(&round["end_ms"]), u64::max)
}

#[test]
fn random_sessions_take_what_arithmetic_says() {
    let mut dice = fastrand::Rng::with_seed(13);
    let mut rounds = Vec::new();
    // More rounds, more calls at once and longer waits than an agent allows by default.
    for at in 0..250 {
        let scale = if at % 50 == 0 { 100_000 } else { 1 };
        let first_token = dice.u64(..100) * scale;
        let mut now = first_token;
        let mut calls = Vec::new();
        for _ in 0..dice.usize(..5) {
            now += dice.u64(..100);
            let mut call =
                json!({"tool": "t", "complete_ms": now, "run_ms": dice.u64(..300) * scale});
            call[["reads", "writes", "unknown"][dice.usize(..3)]] =
                json!([dice.choice(["*", "a", "a/1", "a/2", "b"])]);
            call["irreversible"] = json!(dice.u8(..5) == 0);
            calls.push(call);
        }
        if at == 7 {
            calls = vec![
                json!({"tool": "t", "complete_ms": now, "run_ms": 50, "irreversible": false});
                100
            ];
        }
        if at > 100 && calls.is_empty() {
            continue;
        }
        let (end, prompt) = (now + dice.u64(..50), at < 100 && dice.u8(..8) == 0);
        rounds.push(
            json!({"first_token_ms": first_token, "end_ms": end, "prompt": prompt, "calls": calls}),
        );
    }
    let modes =
        [Dispatch::Sequential, Dispatch::AfterMessage, Dispatch::EagerReads, Dispatch::Eager];
    let expected = modes.map(|mode| rounds.iter().map(|round| round_ms(round, mode)).sum::<u64>());
    assert_eq!(totals(&figures(json!({"rounds": rounds}).to_string())), expected);
}

#[test]
fn a_file_gives_the_same_figures_however_it_was_saved() {
    let line = session();
    let clean = format!("{line}\n{line}\n");
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{line}\r\n{line}").into_bytes(),
        format!("\n  {line}\t\n \r\n{line}\n\n").into_bytes(),
        clean
            .replace(r#""run_ms":900"#, r#""run_ms":899.8,"reads":null,"guard_ms":null,"x":[1]"#)
            .into_bytes(),
        clean.replace("mail\"]", "mail/\"]").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        utf16,
    ];
    for variant in variants {
        assert_eq!(figures(&variant), figures(&clean), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_folder_is_searched_for_traces() {
    let line = session();
    let trace = line.as_bytes();
    let files: [(&str, &[u8]); 5] = [
        ("a.jsonl", trace),
        ("deep/er/b.JSONL", trace),
        ("._a.jsonl", b"\0"),
        ("notes.txt", trace),
        ("empty.jsonl", b""),
    ];
    let folder = folder(&files);
    assert_eq!(figures_at(folder.path())["sessions"], 2);
    assert_eq!(figures_at(&folder.path().join("notes.txt"))["sessions"], 1);
}

#[test]
fn bad_input_is_named_with_its_file_its_line_and_its_cause() {
    let good = session();
    let cases = [
        ("hello".to_owned(), "column 1: not valid JSON"),
        ("{".to_owned(), "each line must be one whole session"),
        ("{}".to_owned(), "missing field `rounds`"),
        ("7".to_owned(), "expected a session"),
        (good.replace("end_ms", "end"), "missing field `end_ms`"),
        (good.replace("900", "-9"), "-9 is not a number of milliseconds"),
        (good.replace("900", r#""900""#), r#""900" is not a number of milliseconds"#),
        (good.replace("900", "1766679000000"), "between 0 and 30 days"),
        (
            good.replace("800", "1001"),
            "round 1: call 4: complete_ms is 1001, which is after end_ms",
        ),
        (good.replace("150", "501"), "round 2: first_token_ms is 501"),
    ];
    for (line, cause) in cases {
        let folder = folder(&[("bad.jsonl", format!("{good}\n\n{line}\n").as_bytes())]);
        let error = replay(&[folder.path()]).unwrap_err();
        let message = error.to_string();
        assert!(message.contains("bad.jsonl, line 3: ") && message.contains(cause), "{message}");
        assert_eq!(error.kind(), ErrorKind::Config);
    }

    let joined = format!("{good}\n\u{feff}{good}");
    let folder = folder(&[
        ("empty", b"\n"),
        ("latin", b"{\"rounds\": [], \"x\": \"caf\xe9\"}"),
        ("unmarked", b"{\0}\0"),
        ("joined", joined.as_bytes()),
    ]);
    let paths = [
        ("", "no .jsonl file"),
        ("empty", "no session in"),
        ("missing", "cannot read"),
        ("latin", "not UTF-8"),
        ("unmarked", "not UTF-8"),
        ("joined", "line 2 has a byte-order mark"),
    ];
    for (name, cause) in paths {
        let message = replay(&[folder.path().join(name)]).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

/// Runs a session with a retry, a slow guard and an approval, and gives its time and its trace.
async fn record(mode: Dispatch, approval: Duration) -> (u64, TimingTrace) {
    let ms = Duration::from_millis;
    let call = |turn: Turn, tool, key, millis: u64| {
        turn.call(tool, json!({"key": key, "ms": millis})).lasting(ms(330))
    };
    let first = call(Turn::new().first_token(ms(500)), "write", "a", 700);
    let first = call(call(call(first, "read", "a", 150), "read", "b", 1200), "send", "c", 90);
    let answer = Turn::new().first_token(ms(400)).text("Done.").lasting(ms(250));
    let second = call(call(Turn::new(), "note", "n", 2000), "read", "*", 800);
    let overloaded = Turn::status(529).retry_after(ms(1000));
    let sim = Sim::new([first, overloaded, answer.clone(), second, answer]);

    let tool = |name: &str, effects: fn(&str) -> Effects| {
        let run = async |input: headstart::Json, _| {
            let millis = input.decode::<Value>()?["ms"].as_u64().unwrap();
            sleep(Duration::from_millis(millis)).await;
            Ok(input)
        };
        raw_tool(name, "Sleeps.", json!({"type": "object"}), run)
            .with_input()
            .effects(move |input: &Value| effects(input["key"].as_str().unwrap()))
    };
    let agent = Agent::builder(sim)
        .tool(tool("read", |key| match key {
            "*" => Effects::read_only(),
            _ => Effects::reads(Resource::new(key)),
        }))
        .tool(tool("write", |key| Effects::writes(Resource::new(key))).untrusted())
        .tool(tool("send", |key| Effects::writes(Resource::new(key))).irreversible())
        .tool(tool("note", |key| Effects::writes(Resource::local(key))))
        .hooks(Hooks::new().guard(move |_| async move {
            sleep(ms(120)).await;
            Ok(Verdict::Allow)
        }))
        .permissions(Permissions::default().approver(move |_| async move {
            sleep(approval).await;
            Ok(Verdict::Allow)
        }));
    let session = agent.dispatch(mode).build().unwrap().session();
    let (mut took, mut trace) = (Duration::ZERO, TimingTrace::new());
    for prompt in ["One.", "Two."] {
        let outcome = session.send(prompt).await.unwrap();
        trace.add_with_content(&outcome.timeline, &outcome.messages);
        took += outcome.timeline.ended;
    }
    (took.as_millis() as u64, trace)
}

#[tokio::test(start_paused = true)]
async fn a_session_recorded_in_any_mode_replays_to_what_each_mode_really_takes() {
    let modes =
        [Dispatch::Sequential, Dispatch::AfterMessage, Dispatch::EagerReads, Dispatch::Eager];
    let mut measured = Vec::new();
    for mode in modes {
        measured.push(record(mode, Duration::ZERO).await.0);
    }
    assert!(measured.is_sorted_by(|slower, faster| slower > faster), "{measured:?}");
    for mode in modes {
        // The person's five seconds are no part of the trace.
        let (_, trace) = record(mode, Duration::from_secs(5)).await;
        assert_eq!(totals(&figures(trace.to_string()))[..], measured, "recorded under {mode}");
    }
}

#[test]
fn reading_ahead_learns_from_the_past_of_one_file_only() {
    let session = |n: usize| {
        let round = |calls| json!({"first_token_ms": 100, "end_ms": 1000, "calls": calls});
        let call = |tool, input, result| json!([{"tool": tool, "complete_ms": 1000, "run_ms": 800, "reads": ["*"], "input": input, "result": result}]);
        let orders = [format!("first{n}"), format!("never{n}")];
        let user = call("user", json!({"name": format!("u{n}")}), json!({"orders": orders}));
        let order = call("order", json!({"id": orders[0]}), json!("Shipped."));
        format!("{}\n", json!({"rounds": [round(user), round(order), round(json!([]))]}))
    };
    let (five, two): (String, String) =
        ((0..5).map(session).collect(), (5..7).map(session).collect());
    let files = folder(&[("a.jsonl", five.as_bytes()), ("b.jsonl", two.as_bytes())]);
    let figures = figures_at(files.path());
    // In each file, the first session teaches the learner.
    let saved = figures["eager_ms"].as_u64().unwrap() - figures["read_ahead_ms"].as_u64().unwrap();
    assert_eq!(
        (saved, &figures["guesses"], &figures["guesses_taken"]),
        (4000, &json!(7), &json!(5))
    );
    // Asking ahead hides the order's read, and the answer's first token too.
    let first_words = |key: &str| figures[key].as_u64().unwrap();
    assert_eq!(first_words("first_word_ms") - first_words("ask_ahead_first_word_ms"), 5 * 900);
}

#[test]
fn a_trailing_star_names_all_that_lies_below_a_resource() {
    assert_eq!(figures(session().replace(r#"["mail"]"#, r#"["mail/*"]"#)), figures(session()));
}
