//! Real processes in the background and under sub-agents.

use std::time::Duration;

use headstart::{
    Agent, AgentBuilder,
    message::CallStatus,
    policy::{Mode, Permissions},
};
use headstart_tools::{Bash, Footprint, SubAgent, task_tools};
use rustix::process::{Pid, test_kill_process};
use serde_json::json;

use crate::{
    shell::{assert_dead, sh},
    support::{Call, Folder},
    team::*,
};

fn agent(folder: &Folder, bash: Bash) -> AgentBuilder {
    Agent::builder(obedient())
        .tool(bash.allow_background())
        .tool(SubAgent::recursive("child", "Yourself.").allow_background())
        .tools(task_tools())
        .context(folder.workspace())
        .permissions(Permissions::new(Mode::Bypass))
}

const SERVER: &str = "echo $$ > id.new; mv id.new id; exec sleep 600";

#[tokio::test]
async fn commands_run_beside_one_in_the_background() {
    let folder = Folder::new();
    let job = in_background(sh("until [ -e go ]; do sleep 0.01; done; echo built > out; echo ok"));
    let calls = [job, sh("touch go"), ("wait_for_tasks", json!({})), sh("cat out")];
    let outcome = perform(agent(&folder, Bash::new()), calls).await;

    assert_eq!(texts(&outcome)[3], "built\n");
    assert_eq!(notices(&outcome.messages)[0]["output"], "ok\n");
}

#[tokio::test]
async fn a_cancelled_command_is_dead_before_the_next_call() {
    let folder = Folder::new();
    let calls = [
        in_background(sh(SERVER)),
        sh("until [ -e id ]; do sleep 0.01; done; kill -0 $(cat id)"),
        ("cancel_task", json!({"id": "c1"})),
        sh("kill -0 $(cat id)"),
    ];
    let statuses = statuses(&perform(agent(&folder, Bash::new()), calls).await);
    assert_eq!([statuses[1], statuses[3]], [CallStatus::Finished, CallStatus::Failed]);
}

#[tokio::test]
async fn a_declared_command_keeps_its_place() {
    let folder = Folder::new().file("out", "old");
    let bash = Bash::new().declare("sleep *", Footprint::new().writes("out").keeps_links());
    let agent = agent(&folder, bash).task_conflict_timeout(Duration::from_millis(10));
    let calls =
        [in_background(sh("sleep 600")), sh("cat out"), ("cancel_task", json!({"id": "c1"}))];
    assert_has(&texts(&perform(agent, calls).await)[1], "Not run: it conflicts with c1");
}

/// Calls that leave a server running: in the background, under sub-agents, and both.
fn servers() -> [Call; 3] {
    let nest = |call| delegate("child", [call]);
    [
        in_background(sh(SERVER)),
        nest(nest(sh(SERVER))),
        in_background(nest(nest(in_background(sh(SERVER))))),
    ]
}

#[tokio::test]
async fn no_process_outlives_the_closing_of_the_root() {
    for call in servers() {
        let folder = Folder::new();
        let session = agent(&folder, Bash::new()).build().unwrap().session();
        let _run = session.send(plan([call])).start();
        let server = Pid::from_raw(folder.awaited("id").await.trim().parse().unwrap()).unwrap();
        assert!(test_kill_process(server).is_ok());

        session.close().await;
        assert!(test_kill_process(server).is_err());
    }
}

#[tokio::test]
async fn an_interrupt_of_the_root_kills_every_process_below_it() {
    for call in servers() {
        let folder = Folder::new();
        let session = agent(&folder, Bash::new()).build().unwrap().session();
        let _run = session.send(plan([call, ("wait_for_tasks", json!({}))])).start();
        let server = folder.awaited("id").await;

        assert!(session.interrupt().is_some());
        assert_dead(&server).await;
    }
}
