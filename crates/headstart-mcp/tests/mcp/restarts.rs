//! What the model hears of a server that has restarted, or has never started.

use headstart::message::CallStatus;
use headstart_mcp::{Mcp, Server};
use headstart_sim::{Sim, Turn};
use serde_json::json;

use crate::{mock::Mock, support::*};

fn calls(tools: &[&str]) -> Turn {
    tools.iter().fold(Turn::new(), |turn, tool| turn.call(format!("mcp__s__{tool}"), json!({})))
}

#[tokio::test]
async fn no_call_of_a_reply_reaches_a_server_that_has_forgotten_the_conversation() {
    let mock = Mock::new(json!({}));
    let mcp = start(mock.server()).await;
    let (twice, done) = (calls(&["echo", "echo"]), || Turn::from("Done."));
    let sim = Sim::new([calls(&["echo"]), done(), twice, calls(&["echo"]), done()]);
    let session = agent(&mcp, &sim).session();
    session.send("Go.").await.unwrap();

    // Another conversation ends the server, and a third, with nothing to lose, restarts it.
    call(&mcp, "exit").await;
    assert_eq!(call(&mcp, "echo").await.status, CallStatus::Finished);

    session.send("Again.").await.unwrap();
    for result in sim.requests()[3].last_results() {
        assert_eq!(result.status, CallStatus::Failed);
        assert!(result.text().contains("it has restarted"), "{result:?}");
    }
    assert_eq!(last_results(&sim)[0].text(), "echo {}");
    assert_eq!(mock.received("tools/call").len(), 4);
}

#[tokio::test]
async fn the_call_that_a_server_dies_in_tells_of_the_restart() {
    let mock = Mock::new(json!({}));
    let mcp = start(mock.server()).await;
    let sim = Sim::new([calls(&["exit", "echo"]), calls(&["echo"]), "Done.".into()]);
    agent(&mcp, &sim).query("Go.").await.unwrap();
    let requests = sim.requests();
    let results = requests[1].last_results();
    assert!(results[0].text().contains("The next call restarts it"), "{results:?}");
    assert!(results[1].is_error(), "{results:?}");
    assert_eq!(last_results(&sim)[0].text(), "echo {}");
    assert_eq!(mock.received("tools/call").len(), 2);
}

#[tokio::test]
async fn a_server_that_never_started_is_named_to_the_model_without_its_last_words() {
    let mock = Mock::new(json!({}));
    let mcp = Mcp::builder()
        .server("s", mock.behind("echo 'bad password hunter2' >&2; exit 2"))
        .server("misfit", Server::command("true").header("a", "b"))
        .start()
        .await;
    assert_eq!(names(&mcp), ["mcp__misfit__unavailable", "mcp__s__unavailable"]);
    let result = call(&mcp, "unavailable").await;
    assert!(result.is_error() && result.text().contains(r#""s" did not start"#), "{result:?}");
    assert!(!result.text().contains("hunter2"));
}
