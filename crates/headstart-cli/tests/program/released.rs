//! A session and timing traces that release 7496c1b wrote.

use std::fs;

use crate::support::Rig;

const STORED: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../headstart/tests/fixtures/stored/7496c1b");

#[tokio::test]
async fn the_session_goes_on_and_repeats_no_write() {
    let rig = Rig::new(["You are welcome."]).await;
    fs::copy(format!("{STORED}/program-session.jsonl"), rig.path("session.jsonl")).unwrap();
    let run = ["run", "--session=session.jsonl", "--permission-mode=bypass", "Thanks."];
    assert_eq!(rig.run(&run).await.expect(0).out, "You are welcome.\n");

    let request = rig.requests().pop().unwrap();
    let texts: Vec<_> = request.messages().iter().map(|message| message.text()).collect();
    assert_eq!(
        texts[..6],
        ["Copy the code.", "", "", "Copied.", "What is the code?", "It is 4711."]
    );
    let calls = request.calls();
    let names: Vec<_> = calls.iter().map(|(call, _)| call.name.as_str()).collect();
    assert_eq!(names, ["read_file", "write_file", "bash"]);
    assert!(calls[0].1.text().contains("The code is 4711."));
    assert!(!rig.path("copy.txt").exists() && !rig.path("log.txt").exists());
}

#[tokio::test]
async fn the_traces_are_replayed_whole() {
    let rig = Rig::new(["unused"]).await;
    let replayed = rig.run(&["replay", &format!("{STORED}/traces"), "--json"]).await.expect(0);
    let figures = &replayed.events()[0];
    let keys = ["files", "sessions", "replies", "calls", "sequential_ms", "after_message_ms"];
    assert_eq!(keys.map(|key| &figures[key]), [3, 10, 43, 51, 6384, 5227]);
    // Only the calls' stored inputs and results can teach a guess.
    assert_ne!(figures["guesses_taken"], 0);
}
