//! Modes, rules and the approver.

use std::{
    future::pending,
    sync::{Arc, Mutex},
};

use headstart::{
    Agent, Effects, ErrorKind,
    event::{Stop, Wait},
    message::{CallStatus::*, ToolSpec},
    policy::{Hooks, Mode, Permissions, Rule, Verdict},
    tool::{Access, Action, Match, RuleTargets, Tool, ToolContext, ToolError, ToolOutput},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Script {
    script: String,
}

/// A tool whose input lists its actions, as in `read a; edit b`.
struct Shell {
    is_trusted: bool,
}

const FROM_OUTSIDE: Shell = Shell { is_trusted: false };

impl Tool for Shell {
    type Input = Script;

    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Script>("sh", "Acts.")
    }

    fn max_effects(&self) -> Effects {
        Effects::pure()
    }

    fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    fn rule_targets(&self) -> RuleTargets {
        RuleTargets::new().patterns(|_| Ok(())).also_as_tool("edit_file", |_| Ok(()))
    }

    async fn access(&self, input: &Script, _: &ToolContext) -> Result<Access, ToolError> {
        let mut actions = Vec::new();
        for step in input.script.split("; ") {
            actions.push(match step.split_once(' ').unwrap_or((step, "")) {
                ("read", path) => Action::read(path),
                ("peek", path) => Action::read_outside(path),
                ("edit", path) => Action::edit(path).also_as_tool("edit_file"),
                ("link", _) => Action::other("target").with_matcher(|pattern| match pattern {
                    "alias" => Match::Resembles,
                    _ => Match::No,
                }),
                ("run", command) => Action::other(command),
                ("hang", _) => pending().await,
                ("fail", _) => return Err("no such path".into()),
                _ => Action::opaque(),
            });
        }
        Ok(Access::new(actions).with_preview(format!("$ {}", input.script)))
    }

    async fn call(&self, _: Script, _: ToolContext) -> Result<ToolOutput, ToolError> {
        Ok("ran".into())
    }
}

fn rule(text: &str) -> Rule {
    text.parse().unwrap()
}

fn script(script: &str) -> Turn {
    Turn::new().call("sh", json!({"script": script}))
}

/// What becomes of one call: it `runs`, `asks` or is `denied`.
async fn fate(permissions: Permissions, call: Turn) -> &'static str {
    let permissions = permissions.approver(|_| async { Ok(Verdict::Allow) });
    let outcome =
        ask(World::default().agent(&one_turn(call)).tool(FROM_OUTSIDE).permissions(permissions))
            .await;
    match (statuses(&outcome)[0], &outcome.timeline.calls[0].waited_for[..]) {
        (Finished, []) => "runs",
        (Finished, [Wait::Approval]) => "asks",
        (Denied, []) => "denied",
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn the_mode_decides_where_no_rule_does() {
    let table = [
        ("default", ["runs", "asks", "asks", "asks", "asks"]),
        ("accept-edits", ["runs", "asks", "runs", "asks", "asks"]),
        ("plan", ["runs", "asks", "denied", "denied", "denied"]),
        ("bypass", ["runs"; 5]),
    ];
    for (mode, fates) in table {
        let permissions = Permissions::new(mode.parse().unwrap());
        for (action, expected) in ["read a", "peek a", "edit a", "run a", "eval"].iter().zip(fates)
        {
            assert_eq!(
                fate(permissions.clone(), script(action)).await,
                expected,
                "{mode}: {action}"
            );
        }
        let own_write = if mode == "plan" { "denied" } else { "runs" };
        assert_eq!(fate(permissions.clone(), Turn::new().write("a", 0)).await, own_write, "{mode}");
        assert_eq!(fate(permissions, Turn::new().read("a", 0)).await, "runs", "{mode}");
    }
}

#[tokio::test(start_paused = true)]
async fn deny_beats_ask_beats_allow_and_every_action_must_be_allowed() {
    use Mode::{Bypass, Default, Plan};
    let table = [
        (Default, "allow sh(git status*)", "run git status -s", "runs"),
        (Default, "allow sh(git status*)", "run git status; run touch x", "asks"),
        (Default, "allow sh(git status*)", "run git status; read a", "runs"),
        (Default, "allow sh(git status*)", "eval", "asks"),
        (Default, "allow sh(a?c)", "run abc", "asks"),
        (Default, "allow s*", "eval", "runs"),
        (Default, "allow sh, ask sh(git push*)", "run git push", "asks"),
        (Default, "allow sh, ask sh, deny sh(rm *)", "run ls; run rm a", "denied"),
        (Default, "deny sh(*.env)", "read .env", "denied"),
        (Default, "allow sh(alias)", "link alias", "asks"),
        (Default, "allow edit_file(src/*)", "edit src/a", "runs"),
        (Bypass, "deny sh(alias)", "link alias", "denied"),
        (Bypass, "deny edit_file", "edit a", "denied"),
        (Bypass, "deny sh(rm *)", "run ls", "runs"),
        (Bypass, "deny sh(rm *)", "eval", "asks"),
        (Plan, "allow sh", "edit a", "denied"),
    ];
    for (mode, rules, action, expected) in table {
        let add = |set: Permissions, text: &str| match text.split_once(' ').unwrap() {
            ("allow", text) => set.allow(rule(text)),
            ("ask", text) => set.ask(rule(text)),
            (_, text) => set.deny(rule(text)),
        };
        let permissions = rules.split(", ").fold(Permissions::new(mode), add);
        assert_eq!(fate(permissions, script(action)).await, expected, "{rules}: {action}");
    }
}

#[tokio::test(start_paused = true)]
async fn rules_bind_the_applications_own_tools_too() {
    let (none, write) = (Permissions::default, || Turn::new().write("a", 0));
    assert_eq!(fate(none().ask(rule("write")), write()).await, "asks");
    assert_eq!(fate(none().deny(rule("wr*")), write()).await, "denied");
    assert_eq!(fate(none().deny(rule("send")), write()).await, "runs");
}

#[tokio::test(start_paused = true)]
async fn a_trusted_tool_is_bound_by_the_rules_of_the_tool_that_it_stands_in_for() {
    for (action, status) in [("edit secret", Denied), ("edit a", Finished)] {
        let agent = Agent::builder(one_turn(script(action))).tool(Shell { is_trusted: true });
        let permissions = Permissions::default().deny(rule("edit_file(secret)"));
        assert_eq!(statuses(&ask(agent.permissions(permissions)).await), [status]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_approver_can_allow_the_narrow_rules_of_a_call_for_its_session() {
    let offers = Arc::new(Mutex::new(Vec::new()));
    let seen = offers.clone();
    let permissions = Permissions::default().ask(rule("sh(push)")).approver(move |approval| {
        let rules: Vec<_> = approval.rules().iter().map(Rule::to_string).collect();
        seen.lock().unwrap().push(rules.join(" "));
        approval.allow_for_session();
        assert_eq!(approval.is_allowed(), !rules.is_empty());
        async { Ok(Verdict::Allow) }
    });
    let sim = Sim::from_fn(|asked| match asked.messages().last() {
        Some(prompt) if prompt.results().next().is_none() => script(&prompt.text()),
        _ => Turn::from("Done."),
    });
    let agent = Agent::builder(sim).tool(FROM_OUTSIDE).permissions(permissions).build().unwrap();
    let session = agent.session();
    for prompt in ["read x; run a; run b", "run b", "run a; run c", "run *", "run push", "run push"]
    {
        session.send(prompt).await.unwrap();
    }
    agent.query("run a").await.unwrap();
    assert_eq!(*offers.lock().unwrap(), ["sh(a) sh(b)", "sh(c)", "", "", "", "sh(a)"]);
}

#[test]
fn a_malformed_rule_or_mode_is_refused() {
    for text in ["", "(ls)", "bash(ls", "bash()", "git status"] {
        assert_eq!(text.parse::<Rule>().unwrap_err().kind(), ErrorKind::Config, "{text}");
    }
    assert_has("yolo".parse::<Mode>().unwrap_err().to_string(), "accept-edits");
}

#[tokio::test(start_paused = true)]
async fn with_no_yes_from_an_approver_the_call_is_denied_and_the_model_reads_why() {
    let none = Permissions::default;
    let cases = [
        (none(), "nobody to ask"),
        (none().approver(|_| async { Err("line down".into()) }), "line down"),
        (none().approver(|_| pending()).approval_timeout(ms(50)), "no answer in 50ms"),
        (none().approver(|it| async move { Ok(Verdict::deny(it.preview())) }), "$ run a"),
        (none().deny(rule("sh(a)")), "`sh(a)` forbids"),
    ];
    for (permissions, why) in cases {
        let agent =
            Agent::builder(one_turn(script("run a"))).tool(FROM_OUTSIDE).permissions(permissions);
        let outcome = ask(agent).await;
        assert_eq!((statuses(&outcome), &outcome.stop), (vec![Denied], &Stop::Done));
        assert_has(&texts(&outcome)[0], why);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_say_what_it_does_fails() {
    for (action, why) in [("fail", "no such path"), ("hang", "could not be checked in 50ms")] {
        let agent =
            Agent::builder(one_turn(script(action))).tool(FROM_OUTSIDE).tool_timeout(ms(50));
        let outcome = ask(agent).await;
        assert_eq!(statuses(&outcome), [Failed]);
        assert_has(&texts(&outcome)[0], why);
    }
}

#[tokio::test(start_paused = true)]
async fn two_questions_answered_in_reverse_each_get_their_own_answer() {
    let permissions = Permissions::default().ask(rule("write")).approver(|approval| async move {
        let is_first = approval.call().input().decode::<Op>()?.key == "a";
        sleep(ms(if is_first { 20 } else { 10 })).await;
        Ok(if is_first { Verdict::deny("Not a.") } else { Verdict::Allow })
    });
    let (world, sim) = (World::default(), one_turn(Turn::new().write("a", 0).write("b", 0)));
    let outcome = ask(world.agent(&sim).permissions(permissions)).await;
    assert_eq!(texts(&outcome), ["Denied. Not a.", "1"]);
    assert_eq!((world.log(), starts(&outcome)), (vec!["write b".into()], vec![None, Some(10)]));
}

#[tokio::test(start_paused = true)]
async fn nobody_is_asked_about_a_call_that_a_guard_denies() {
    let permissions = Permissions::default().approver(|_| async { Ok(Verdict::Allow) });
    let guard = Hooks::new().guard(|_| async { Ok(Verdict::deny("No.")) });
    let agent =
        Agent::builder(one_turn(script("run a"))).tool(FROM_OUTSIDE).permissions(permissions);
    let outcome = ask(agent.hooks(guard)).await;
    assert_eq!(
        (statuses(&outcome), &outcome.timeline.calls[0].waited_for),
        (vec![Denied], &vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_yes_that_comes_after_the_reply_broke_starts_nothing() {
    let permissions = Permissions::default().ask(rule("write")).approver(|_| async {
        sleep(ms(20)).await;
        Ok(Verdict::Allow)
    });
    let broken = Turn::new().write("a", 0).wait(ms(10)).fail(Fault::Disconnect);
    let (world, sim) = (World::default(), Sim::new([broken, Turn::from("Done.").wait(ms(100))]));
    ask(world.agent(&sim).permissions(permissions)).await;
    assert!(world.log().is_empty());
}
