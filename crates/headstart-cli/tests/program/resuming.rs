//! What a session keeps of its flags, and the chats that `--continue` finds.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use headstart_sim::Turn;
use serde_json::{Value, json};

use crate::support::{Rig, count, ended};

const SESSION: &str = "--session=s.jsonl";

fn models(rig: &Rig) -> Vec<Value> {
    let bodies = rig.requests().into_iter().map(|it| serde_json::from_str(it.body().unwrap()));
    bodies.map(|body: Result<Value, _>| body.unwrap()["model"].take()).collect()
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn a_session_keeps_its_server_and_model_until_a_flag_changes_them() {
    for is_from_env in [false, true] {
        let (rig, local) = (Rig::new(["Hosted."]).await, Rig::new(["Local."; 4]).await);
        let mut first = rig.command(&["run", SESSION, "One.", "--provider=openai", "--model=a"]);
        if is_from_env {
            first.env("OPENAI_BASE_URL", local.server.openai_url());
        } else {
            first.args(["--base-url", &local.server.openai_url()]);
        }
        ended(first.spawn().unwrap()).await.expect(0);

        for flags in [&[][..], &["--model=b"], &[]] {
            rig.run(&[&["run", SESSION, "More."], flags].concat()).await.expect(0);
        }
        assert_eq!(models(&local), ["a", "a", "b", "b"]);
        assert!(rig.requests().is_empty());
        let moved = rig.run(&["run", SESSION, "Last.", "--provider=anthropic"]).await;
        assert_eq!(moved.expect(0).out, "Hosted.\n");
    }
}

#[tokio::test]
async fn a_variable_does_not_move_a_session_from_the_providers_own_server() {
    let rig = Rig::new(["Hi."; 2]).await;
    rig.run(&["run", SESSION, "One."]).await.expect(0);
    let url = rig.server.anthropic_url();
    let stored = json!(url.trim_end_matches('/')).to_string();
    rig.write("s.jsonl", &rig.read("s.jsonl").replace(&stored, "null"));

    rig.run(&["run", SESSION, "Two."]).await.expect(2).says("ANTHROPIC_BASE_URL");
    assert_eq!(rig.requests().len(), 1);
    rig.run(&["run", SESSION, "Two.", "--base-url", &url]).await.expect(0);
}

#[tokio::test]
async fn stored_chats_need_approval_even_inside_the_workspace() {
    let read = Turn::new().call("read_file", json!({"path": "headstart/chats/old.jsonl"}));
    let rig = Rig::new([read, "No.".into()]).await;
    fs::create_dir_all(rig.state().join("headstart/chats")).unwrap();
    fs::write(rig.state().join("headstart/chats/old.jsonl"), "heron").unwrap();
    rig.run(&["run", "Read.", "--cwd", rig.state().to_str().unwrap()]).await.expect(4);
    assert_eq!(count(&rig.requests()[1], "heron"), 0);
}

#[tokio::test]
async fn a_session_keeps_its_workspace_and_deny_rules_wherever_its_file_goes() {
    let read = || Turn::new().call("read_file", json!({"path": ".env"}));
    let rig = Rig::new(["Hi.".into(), read(), "No.".into(), read(), "Yes.".into()]).await;
    rig.write("project/.env", "heron");
    rig.run(&["run", SESSION, "Hi.", "--cwd=project", "--deny=read_file(.env)"]).await.expect(0);
    fs::rename(rig.path("s.jsonl"), rig.path("moved.jsonl")).unwrap();

    let again = ["run", "--session=moved.jsonl", "Read."];
    rig.run(&[&again[..], &["--deny=bash"]].concat()).await.expect(0).says("denied");
    assert_eq!(count(&rig.requests()[2], "heron"), 0);
    rig.run(&[&again[..], &["--allow=read_file(.env)"]].concat()).await.expect(0);
    assert_eq!(count(&rig.requests()[4], "heron"), 1);

    fs::rename(rig.path("project"), rig.path("renamed")).unwrap();
    rig.run(&again).await.expect(2).says("--cwd");
}

#[tokio::test]
async fn a_session_stores_no_secret_and_asks_again_for_a_url_that_had_one() {
    let (rig, local) = (Rig::new(["unused"]).await, Rig::new(["Hi."; 2]).await);
    let url = local.server.anthropic_url().replace("://", "://ada:heron@") + "?key=heron";
    let first = ["run", SESSION, "Hi.", "--base-url", &url, "--header=X-Key: heron"];
    let mut command = rig.command(&first);
    command.arg("--api-key-env=MINE").env("MINE", "heron");
    ended(command.spawn().unwrap()).await.expect(0);

    assert!(!rig.read("s.jsonl").contains("heron") && !rig.read("s.jsonl").contains("MINE"));
    rig.run(&["run", SESSION, "More."]).await.expect(2).says("--base-url");
    rig.run(&first).await.expect(0);
    assert!(rig.requests().is_empty());
}

#[tokio::test]
async fn chats_are_stored_privately_and_continue_finds_this_workspaces_latest() {
    let rig = Rig::new(["Noted."; 5]).await;
    rig.write("other/file", "");
    rig.run(&["chat", "--continue"]).await.expect(2).says("no stored chat");
    rig.feed(&["chat"], "Old.").await.expect(0);
    rig.feed(&["chat"], "Latest.").await.expect(0);
    rig.feed(&["chat", "--no-store"], "Unstored.").await.expect(0);
    rig.feed(&["chat", "--cwd=other"], "Elsewhere.").await.expect(0);
    rig.run(&["chat"]).await.expect(0);

    rig.run(&["run", "-c", "Again."]).await.expect(0);

    assert_eq!(rig.requests()[4].first_user_text(), "Latest.");
    assert_eq!(fs::read_dir(rig.path("")).unwrap().count(), 1);
    let chats = rig.state().join("headstart/chats");
    let folder = chats.join(rig.path("").canonicalize().unwrap().strip_prefix("/").unwrap());
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let modes: Vec<_> = paths.filter(|path| path.is_file()).map(mode).collect();
    assert_eq!((mode(chats), modes), (0o700, vec![0o600; 2]));
}

#[tokio::test]
async fn traces_are_private_even_if_the_file_was_not() {
    let rig = Rig::new(["Hi."]).await;
    rig.write("times", "");
    fs::set_permissions(rig.path("times"), fs::Permissions::from_mode(0o644)).unwrap();
    rig.run(&["run", "Hi.", "--record=times", "--record-content", "--trace=trace"]).await.expect(0);
    assert_eq!([mode(rig.path("times")), mode(rig.path("trace"))], [0o600; 2]);
}

#[tokio::test]
async fn searches_leave_out_the_session_and_its_traces() {
    let search =
        Turn::new().call("grep", json!({"pattern": "heron"})).call("glob", json!({"pattern": "*"}));
    let rig = Rig::new(["A heron.".into(), search, "Done.".into()]).await;
    rig.write("birds.txt", "heron\n");
    let run = ["run", SESSION, "--record=times", "--record-content", "--trace=trace", "The heron?"];
    rig.run(&run).await.expect(0);
    rig.run(&run).await.expect(0).says("Resuming with");
    for found in rig.results(2) {
        assert!(found.contains("birds.txt"), "{found}");
        assert!(!["s.jsonl", "times", "trace"].iter().any(|it| found.contains(it)), "{found}");
    }
}
