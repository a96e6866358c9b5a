//! No rule, mode or budget is silently without effect.

use std::sync::{Arc, Mutex};

use headstart::{
    Agent, AgentBuilder, Budget, ErrorKind,
    message::CallStatus::{self, Denied, Finished},
    policy::{Mode, Permissions, Reviewer, Rule, Verdict},
    tool::{DynTool, Toolset, raw_tool},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;

use crate::support::*;

/// A tool of the application's, which declares nothing.
fn tool(name: &str) -> DynTool {
    raw_tool(name, "Does it.", json!({"type": "object"}), |_, _| async { Ok("Done.") })
}

fn rule(text: &str) -> Rule {
    text.parse().unwrap()
}

/// An agent with `refund`, whose model calls the tool that the prompt names.
fn shop() -> AgentBuilder {
    let sim = Sim::from_fn(|asked| match asked.messages().last() {
        Some(prompt) if prompt.results().next().is_none() => {
            Turn::new().call(prompt.text(), json!({}))
        }
        _ => Turn::from("Done."),
    });
    Agent::builder(sim).tool(tool("refund"))
}

async fn fate(agent: &Agent, tool: &str) -> CallStatus {
    statuses(&agent.query(tool).await.unwrap())[0]
}

fn refusal(agent: AgentBuilder) -> String {
    let error = agent.build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    error.to_string()
}

/// A toolset whose list the test changes.
#[derive(Clone)]
struct Shelf {
    prefix: &'static str,
    tools: Arc<Mutex<Arc<[DynTool]>>>,
}

impl Shelf {
    fn new(prefix: &'static str, names: &[&str]) -> Self {
        let shelf = Self { prefix, tools: Arc::default() };
        shelf.list(names);
        shelf
    }

    fn list(&self, names: &[&str]) {
        *self.tools.lock().unwrap() = names.iter().map(|name| tool(name)).collect();
    }
}

impl Toolset for Shelf {
    fn tools(&self) -> Arc<[DynTool]> {
        self.tools.lock().unwrap().clone()
    }

    fn prefixes(&self) -> Vec<String> {
        vec![self.prefix.to_owned()]
    }
}

#[test]
fn a_rule_that_fits_no_tool_fails_the_build() {
    for (text, why) in [
        ("refunds", "names no tool. The tools are refund, db__drop"),
        ("Refund", "names no tool"),
        ("pay*", "names no tool"),
        ("refund(100)", "`refund` takes none"),
        ("db__drops", "The tools are db__drop, refund"),
        ("bd__*", "names no tool"),
    ] {
        for add in [Permissions::allow, Permissions::ask, Permissions::deny] {
            let agent = shop().toolset(Shelf::new("db__", &["db__drop"]));
            let message = refusal(agent.permissions(add(Permissions::default(), rule(text))));
            assert_has(&message, &format!("`{text}`"));
            assert_has(&message, why);
        }
    }
}

#[test]
fn a_rule_may_name_the_tool_of_an_agent_that_takes_over() {
    let billing = shop().name("billing").tool(tool("invoice")).build().unwrap();
    let asks = || Permissions::default().ask(rule("invoice"));
    shop().hand_off_to(&billing).permissions(asks()).build().unwrap();
    assert_has(refusal(shop().permissions(asks())), "names no tool");
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_waits_for_a_list_binds_its_neighbours_until_it_matches() {
    let shelf = Shelf::new("db__", &[]);
    let denies = Permissions::default().deny(rule("db__drop"));
    let agent = shop().toolset(shelf.clone()).permissions(denies).build().unwrap();

    shelf.list(&["db__query", "db__drop_table"]);
    let outcome = agent.query("db__drop_table").await.unwrap();
    assert_has(&texts(&outcome)[0], "`db__drop` matches no tool");
    assert_eq!([fate(&agent, "db__query").await, fate(&agent, "refund").await], [Denied, Finished]);

    shelf.list(&["db__query", "db__drop"]);
    assert_eq!(
        [fate(&agent, "db__query").await, fate(&agent, "db__drop").await],
        [Finished, Denied]
    );
}

#[tokio::test(start_paused = true)]
async fn an_empty_toolset_hides_no_misspelling() {
    let asks = Permissions::default().ask(rule("refunds"));
    let agent = shop().toolset(Shelf::new("", &[])).permissions(asks).build().unwrap();
    assert_eq!(fate(&agent, "refund").await, Denied);
}

#[tokio::test(start_paused = true)]
async fn a_renamed_tool_stays_under_its_rule_and_the_others_go_on() {
    let shelf = Shelf::new("", &["query", "drop"]);
    let denies = Permissions::default().deny(rule("drop"));
    let agent = shop().toolset(shelf.clone()).permissions(denies).build().unwrap();
    shelf.list(&["query", "remove"]);
    assert_eq!([fate(&agent, "query").await, fate(&agent, "remove").await], [Finished, Denied]);
}

#[tokio::test(start_paused = true)]
async fn plan_mode_denies_every_write_of_the_application() {
    let agent = (shop().tool(tool("ship").irreversible()).tool(tool("look").read_only()))
        .tool(tool("note").runs_in_plan())
        .permissions(Permissions::new(Mode::Plan).allow(rule("*")));
    let agent = agent.build().unwrap();
    for (tool, status) in
        [("refund", Denied), ("ship", Denied), ("look", Finished), ("note", Finished)]
    {
        assert_eq!(fate(&agent, tool).await, status, "{tool}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_set_of_permissions_adds_to_the_first() {
    let asks = || Permissions::default().ask(rule("refund"));
    let agent = shop().permissions(asks()).permissions(Permissions::new(Mode::Bypass));
    assert_eq!(fate(&agent.build().unwrap(), "refund").await, Denied);

    let approves = || Permissions::default().approver(|_| async { Ok(Verdict::Allow) });
    let agent = || shop().permissions(asks()).permissions(approves());
    assert_eq!(fate(&agent().build().unwrap(), "refund").await, Finished);
    assert_has(refusal(agent().permissions(approves())), "two approvers");
    let twice = approves().ask(rule("refund")).approver(|_| async { Ok(Verdict::Defer) });
    assert_has(refusal(shop().permissions(twice)), "two approvers");
}

#[tokio::test(start_paused = true)]
async fn a_second_choice_of_calls_to_review_adds_to_the_first() {
    let reviewer = Reviewer::new(Sim::from_fn(|_| Turn::from("REJECT")))
        .when(|call| call.name() == "refund")
        .when(|call| call.name() == "ship");
    let agent = shop().tools([tool("ship"), tool("pack")]).hooks(reviewer).build().unwrap();
    for (tool, status) in [("refund", Denied), ("ship", Denied), ("pack", Finished)] {
        assert_eq!(fate(&agent, tool).await, status, "{tool}");
    }
}

#[test]
fn a_second_budget_does_not_replace_the_first() {
    assert_has(
        refusal(shop().budget(Budget::new().tokens(9)).budget(Budget::new().tokens(99))),
        "set twice",
    );
}

#[test]
fn permissions_under_which_nothing_could_ask_fail_the_build() {
    let approves = Permissions::default().approver(|_| async { Ok(Verdict::Allow) });
    for permissions in [approves, Permissions::default().allow(rule("refund"))] {
        assert_has(refusal(shop().permissions(permissions.clone())), "Add an ask rule");
        shop().tool(tool("ship").untrusted()).permissions(permissions).build().unwrap();
    }
}
