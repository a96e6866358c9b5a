//! What the sandbox changes about approvals and about when a command starts.

use std::sync::{Arc, Mutex};

use headstart::{
    Agent, Dispatch, Effects,
    event::{EventKind, Wait},
    message::CallStatus,
    policy::{Mode, Permissions, Verdict},
};
use headstart_sim::{Gate, Sim, Turn};
use headstart_tools::{Footprint, SubAgent};

use crate::{
    sandbox::{STOPPED, sandboxed},
    shell::{agent, repository, sh},
    support::{Call, Folder, results, run},
    team::{delegate, obedient, with},
};

fn outside(command: &str) -> Call {
    with(sh(command), "unsandboxed", true)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Runs,
    Asks,
    Denied,
}

/// What the permissions make of a call. Whether it then succeeds does not matter.
async fn fate(permissions: Permissions, call: Call) -> Fate {
    let permissions = permissions.approver(|_| async { Ok(Verdict::deny("Asked.")) });
    let folder = Folder::new().file("a", "").file("../b", "");
    let result = results(&run(agent(&folder, sandboxed(), [call]).permissions(permissions)).await);
    match result[0].status {
        CallStatus::Denied if result[0].text().contains("Asked.") => Fate::Asks,
        CallStatus::Denied => Fate::Denied,
        _ => Fate::Runs,
    }
}

#[tokio::test]
async fn accept_edits_runs_a_sandboxed_command_and_the_other_modes_do_not_change() {
    use Fate::{Asks, Denied, Runs};
    for (call, expected) in [
        (sh("cat a"), [Runs, Runs, Runs]),
        (sh("cat ../b"), [Asks, Runs, Asks]),
        (sh("touch c > log"), [Asks, Runs, Denied]),
        (sh("bash -c true"), [Asks, Runs, Denied]),
        (sh("f() { :; }; [[ -e a ]]"), [Asks, Runs, Denied]),
        (sh("echo run > .envrc"), [Asks, Asks, Denied]),
        (outside("touch c"), [Asks, Asks, Denied]),
        (outside("cat a"), [Asks, Asks, Denied]),
    ] {
        for (mode, expected) in
            [Mode::Default, Mode::AcceptEdits, Mode::Plan].into_iter().zip(expected)
        {
            assert_eq!(
                fate(Permissions::new(mode), call.clone()).await,
                expected,
                "{mode} {call:?}"
            );
        }
    }
}

#[tokio::test]
async fn rules_win_over_the_sandbox_and_only_their_own_kind_lets_a_command_out() {
    let rule = |text: &str| text.parse().unwrap();
    let edits = || Permissions::new(Mode::AcceptEdits);
    let bypass = || Permissions::new(Mode::Bypass);
    for (permissions, call, expected) in [
        (edits().deny(rule("bash(rm *)")), sh("env rm a"), Fate::Denied),
        (edits().ask(rule("bash(rm *)")), sh("rm a"), Fate::Asks),
        (edits().deny(rule("bash(rm *)")), sh("bash -c 'rm a'"), Fate::Asks),
        (edits().deny(rule("bash(rm *)")), outside("/bin/rm a"), Fate::Denied),
        (edits().allow(rule("bash(touch *)")), outside("touch c"), Fate::Asks),
        (edits().allow(rule("bash(unsandboxed: touch *)")), outside("touch c"), Fate::Runs),
        (edits().allow(rule("bash(unsandboxed: touch *)")), outside("touch c; rm a"), Fate::Asks),
        (edits().allow(rule("bash(*touch*)")), outside("touch c"), Fate::Asks),
        (edits().allow(rule("bash")), outside("touch c"), Fate::Asks),
        (edits().allow(rule("*")), outside("touch c"), Fate::Asks),
        (bypass(), outside("touch c"), Fate::Asks),
        (bypass().allow(rule("unsandboxed")), outside("touch c"), Fate::Runs),
        (bypass().deny(rule("unsandboxed")), outside("f() { :; }"), Fate::Denied),
        (bypass().deny(rule("unsandboxed")), sh("bash -c true"), Fate::Runs),
    ] {
        let story = format!("{permissions:?} {call:?}");
        assert_eq!(fate(permissions, call).await, expected, "{story}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_stopped_command_runs_once_and_can_be_approved_to_run_outside() {
    let command = "echo ran >> count; git commit -q --allow-empty -m second";
    let previews = Arc::new(Mutex::new(Vec::new()));
    let seen = previews.clone();
    let permissions = Permissions::new(Mode::AcceptEdits).approver(move |approval| {
        seen.lock().unwrap().push(approval.preview().to_owned());
        async { Ok(Verdict::Allow) }
    });
    let folder = repository();
    let calls = [sh(command), outside(command), sh("git log --format=%s")];
    let turns = calls.map(|(tool, input)| Turn::new().call(tool, input));
    let model = Sim::new(turns.into_iter().chain([Turn::new().text("Done.")]));
    let agent = Agent::builder(model).tool(sandboxed()).context(folder.workspace());
    let results = results(&run(agent.permissions(permissions)).await);
    assert!(results[0].text().contains(STOPPED) && results[0].text().contains("\"unsandboxed\""));
    assert_eq!(results[2].text(), "second\nfirst\n");
    assert_eq!(folder.text("count"), "ran\nran\n");
    assert_eq!(*previews.lock().unwrap(), [format!("# Outside the sandbox:\n{command}")]);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_declared_command_starts_early_and_can_write_only_what_it_declares() {
    let folder = Folder::new().file("out/old", "").file("src/a", "").file("../beside/a", "");
    let footprint = Footprint::new().writes("out").writes("../beside").keeps_links();
    let bash = sandboxed().declare("touch *", footprint);
    // The reply ends only once the command has.
    let gate = Gate::new();
    let turn =
        Turn::new().call("bash", sh("touch out/new src/new new ../beside/new").1).gate(&gate);
    let agent = Agent::builder(Sim::new([turn, Turn::new().text("Done.")]))
        .tool(bash)
        .dispatch(Dispatch::Eager)
        .context(folder.workspace())
        .permissions(Permissions::new(Mode::AcceptEdits));
    let mut run = agent.build().unwrap().query("Go.");
    let mut text = String::new();
    while let Some(event) = run.next().await {
        if let EventKind::CallFinished { result, .. } = event.kind {
            text = result.text();
            gate.open();
        }
    }
    assert!(text.contains(STOPPED), "{text}");
    let made =
        ["out/new", "src/new", "new", "../beside/new"].map(|name| folder.path(name).exists());
    assert_eq!(made, [true, false, false, false]);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn any_other_write_is_held_and_so_is_one_whose_declared_path_is_missing() {
    let folder = Folder::new();
    let bash = sandboxed().declare("mkdir *", Footprint::new().writes("out").keeps_links());
    let mut held = Vec::new();
    for command in ["touch a", "mkdir -p out/one", "mkdir -p out/two"] {
        let outcome = run(agent(&folder, bash.clone(), [sh(command)])).await;
        assert_eq!(results(&outcome)[0].status, CallStatus::Finished, "{command}");
        held.push(outcome.timeline.calls[0].effects.as_ref().is_some_and(Effects::is_irreversible));
    }
    assert_eq!(held, [true, true, false]);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn read_only_sub_agents_run_any_command_side_by_side_and_change_nothing() {
    let folder = Folder::new().file("a", "one");
    let reader = Agent::builder(obedient()).tool(sandboxed()).build().unwrap();
    let calls = [
        delegate("reader", [sh("cp a /tmp/b && bash -c 'cat /tmp/b'")]),
        delegate("reader", [sh("rm a")]),
    ];
    let agent = agent(&folder, SubAgent::new("reader", "Reads.", reader).read_only(), calls);
    let outcome = run(agent.permissions(Permissions::new(Mode::AcceptEdits))).await;
    let results = results(&outcome);
    assert_eq!(results[0].text(), "one");
    assert!(results[1].text().contains("Read-only file system"), "{}", results[1].text());
    assert_eq!(folder.text("a"), "one");
    let waits = outcome.timeline.calls.iter().flat_map(|call| &call.waited_for);
    assert_eq!(waits.filter(|wait| matches!(wait, Wait::Call(_))).count(), 0);
}
