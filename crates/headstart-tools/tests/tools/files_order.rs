//! Which file calls wait for which.

use std::sync::Arc;

use headstart::{Effects, policy::Hooks, tool};
use headstart_tools::{Workspace, coding_tools, text_editor};
use serde_json::json;
use tokio::sync::Barrier;

use crate::support::{Call, Folder, edit, read, results, run, write};

fn grep(path: &str) -> Call {
    ("grep", json!({"pattern": "x", "path": path}))
}

async fn conflict(first: Call, second: Call) -> bool {
    let folder = Folder::new().file("a", "x").file("real/b", "x").link("link", "real");
    let outcome = run(folder.agent([first, second])).await;
    let effects = |at: usize| outcome.timeline.calls[at].effects.clone().unwrap();
    effects(0).conflicts_with(&effects(1))
}

#[tokio::test]
async fn every_name_of_a_file_conflicts() {
    for (first, second) in [
        (write("link/new.txt", ""), write("real/new.txt", "")),
        (write("./a", ""), read("a")),
        (write("link/../a", ""), read("../project/a")),
        (write("A", ""), read("a")),
        (write("real/b", ""), grep("link")),
        (write("new", ""), write("new/file", "")),
        (write("new/deep/file", ""), ("glob", json!({"pattern": "new/*"}))),
        (write(".gitignore", "b"), grep("real")),
    ] {
        assert!(conflict(first.clone(), second.clone()).await, "{first:?} {second:?}");
    }
}

#[tokio::test]
async fn other_files_do_not() {
    for (first, second) in [
        (read("a"), grep(".")),
        (write("a", ""), write("ab", "")),
        (write("new/a", ""), write("new/b", "")),
        (write("a", ""), grep("real")),
        (write("a", ""), ("glob", json!({"pattern": "real/**"}))),
    ] {
        assert!(!conflict(first.clone(), second.clone()).await, "{first:?} {second:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_on_one_file_land_in_order() {
    let folder = Folder::new();
    let steps = (0..10).map(|n| edit("a", &format!("<{n}>"), &format!("{n}<{}>", n + 1)));
    let results =
        folder.calls([write("a", "<0>")].into_iter().chain(steps).chain([read("a")])).await;
    assert_eq!(results[11].text(), "     1\t0123456789<10>");
}

#[tokio::test]
async fn edits_of_different_files_overlap() {
    let folder = Folder::new().file("a", "x").file("b", "x");
    // Neither gives up its place until both have run.
    let both = Arc::new(Barrier::new(2));
    let hooks = Hooks::new().after_call(move |_, result| {
        let both = both.clone();
        async move {
            both.wait().await;
            Ok(result)
        }
    });
    let outcome = run(folder.agent([edit("a", "x", "y"), edit("b", "x", "z")]).hooks(hooks)).await;
    let said: Vec<_> = results(&outcome).iter().map(|result| result.text()).collect();
    let edited =
        |(name, new)| format!("Edited {name}: replaced the text at line 1.\n     1\t{new}");
    assert_eq!(said, [("a", "y"), ("b", "z")].map(edited));
}

#[tokio::test]
async fn no_call_exceeds_what_its_tool_declares() {
    let folder = Folder::new().link("loop", "loop");
    let view = ("str_replace_based_edit_tool", json!({"command": "view", "path": "."}));
    let calls = [read("loop"), read("../a"), grep("."), write("loop", ""), write("a", ""), view];
    let outcome = run(folder.agent(calls).tool(text_editor())).await;

    let tools: Vec<_> = coding_tools().into_iter().chain([text_editor()]).collect();
    for call in &outcome.timeline.calls {
        let most = tools.iter().find(|tool| tool.spec().name() == call.name).unwrap().max_effects();
        let effects = call.effects.as_ref().unwrap();
        assert!(most.covers(effects), "{call:?}");
        assert_eq!(effects.is_write(), call.name == "write_file");
        assert_eq!(
            Effects::read_only().covers(&most),
            ["read_file", "grep"].contains(&&*call.name)
        );
    }
}

#[tokio::test]
async fn an_applications_own_file_tool_takes_its_turn() {
    /// Look at one file and change another.
    #[tool(effects = {
        let workspace = Workspace::of(cx)?;
        workspace.reads(from, cx).await?.and(workspace.writes(to, cx).await?)
    })]
    async fn copy(from: String, to: String, cx: headstart::tool::ToolContext) -> String {
        format!("{from} {to} {}", cx.call_id())
    }

    let copy = copy();
    let folder = Folder::new().file("a", "").file("real/b", "");
    let calls = [
        ("bash", json!({"command": "ln -s real link"})),
        ("copy", json!({"from": "a", "to": "link/b"})),
        read("real/b"),
        write("./a", ""),
        read("a"),
        write("other", ""),
    ];
    let outcome = run(folder.agent(calls).tool(copy)).await;
    let effects: Vec<_> = outcome.timeline.calls.into_iter().flat_map(|it| it.effects).collect();
    let conflicts: Vec<_> = effects[2..].iter().map(|it| it.conflicts_with(&effects[1])).collect();
    assert_eq!(conflicts, [true, true, false, false]);
}

#[tokio::test]
async fn a_run_can_have_its_own_workspace() {
    let (of_agent, of_run) = (Folder::new(), Folder::new());
    let agent = of_agent.agent([write("a", "x")]).build().unwrap();
    agent.query("Go.").context(of_run.workspace()).await.unwrap();
    assert_eq!(of_run.text("a"), "x");
    assert!(!of_agent.path("a").exists());
}

#[tokio::test]
async fn with_no_workspace_the_tools_work_in_the_current_folder() {
    let turn = headstart_sim::Turn::new().call("glob", json!({"pattern": "Cargo.*"}));
    let model = headstart_sim::Sim::new([turn, "Done.".into()]);
    let outcome = run(headstart::Agent::builder(model).tools(coding_tools())).await;
    assert_eq!(results(&outcome)[0].text(), "Cargo.toml");
}
