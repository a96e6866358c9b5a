//! Effects, trust, and servers in process.

use headstart::{
    Agent, Effects, Resource,
    message::CallStatus,
    policy::{Mode, Permissions},
    tool::{DynTool, Toolset, raw_tool},
};
use headstart_mcp::{EffectsTemplate, Mcp, Server};
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};

use crate::{
    mock::{Mock, hinted, tool},
    support::*,
};

fn annotated() -> Mock {
    Mock::with_tools([
        hinted("add", json!({"destructiveHint": false})),
        hinted("get", json!({"readOnlyHint": true, "destructiveHint": true})),
        hinted("odd", json!({"readOnlyHint": "true"})),
        tool("put"),
    ])
}

fn max_effects(mcp: &Mcp) -> Vec<Effects> {
    mcp.tools().iter().map(DynTool::max_effects).collect()
}

async fn effects_of(mcp: &Mcp, tool: &str, input: Value) -> Effects {
    let (_, outcome) = run(mcp, Turn::new().call(format!("mcp__s__{tool}"), input)).await;
    outcome.timeline.calls[0].effects.clone().unwrap()
}

#[tokio::test]
async fn annotations_become_effects_on_everything_or_on_a_confined_server() {
    let mock = annotated();
    for (server, root) in [
        (mock.server(), Resource::everything()),
        (mock.server().confined(), Resource::new("mcp").child("s")),
    ] {
        let (reads, writes) = (Effects::reads(root.clone()), Effects::writes(root));
        let held = writes.clone().irreversible();
        assert_eq!(max_effects(&start(server).await), [writes, reads, held.clone(), held]);
    }
}

#[tokio::test]
async fn declared_effects_win_and_can_follow_an_argument() {
    let mock = annotated();
    let server = mock
        .server()
        .effects("put", EffectsTemplate::writes("rows/{id}"))
        .effects("*", EffectsTemplate::pure());
    let mcp = start(server).await;
    let rows = Resource::new("rows");
    assert_eq!(effects_of(&mcp, "put", json!({"id": 7})).await, Effects::writes(rows.child(7)));
    assert_eq!(effects_of(&mcp, "add", json!({})).await, Effects::pure());
    assert_eq!(max_effects(&mcp)[3], Effects::writes(rows));
}

#[tokio::test]
async fn on_a_confined_server_a_declared_write_still_orders_the_other_tools() {
    let mock = annotated();
    let mcp =
        start(mock.server().confined().effects("put", EffectsTemplate::writes("rows/{id}"))).await;
    let put = effects_of(&mcp, "put", json!({"id": 7})).await;
    assert!(put.conflicts_with(&effects_of(&mcp, "get", json!({})).await));
    assert!(!put.conflicts_with(&effects_of(&mcp, "put", json!({"id": 8})).await));
    assert!(!put.conflicts_with(&Effects::writes(Resource::new("rows"))));
}

fn own(name: &str) -> DynTool {
    raw_tool(name, "Ours.", json!({"type": "object"}), |_, _| async { Ok("ours") })
}

#[tokio::test]
async fn hints_grant_nothing_while_own_tools_are_trusted_and_rules_cover_both() {
    let mock = annotated();
    let shop = Server::in_process([own("hours")]).tool(own("close"));
    let mcp = Mcp::builder().server("s", mock.server()).server("shop", shop).start().await;
    let tools = ["mcp__s__get", "mcp__s__put", "mcp__shop__hours", "mcp__shop__close"];
    let turn = tools.into_iter().fold(Turn::new(), |turn, name| turn.call(name, json!({})));
    let sim = Sim::new([turn, "Done.".into()]);
    let rules = Permissions::new(Mode::Default)
        .allow("mcp__s__put".parse().unwrap())
        .deny("mcp__shop__c*".parse().unwrap());
    let agent = Agent::builder(sim.clone()).toolset(mcp).permissions(rules).build().unwrap();
    agent.query("Go.").await.unwrap();

    let statuses: Vec<_> = last_results(&sim).iter().map(|result| result.status).collect();
    let (no, yes) = (CallStatus::Denied, CallStatus::Finished);
    assert_eq!(statuses, [no, yes, yes, no]);
    assert_eq!(mock.received("tools/call").len(), 1);
}

#[tokio::test]
async fn own_tools_keep_their_effects_unless_the_server_says_otherwise() {
    let stock = Effects::reads(Resource::new("stock"));
    let server =
        Server::in_process([own("a").fixed_effects(stock.clone()), own("b"), own("c").pure()])
            .effects("b", EffectsTemplate::read_only());
    let mcp = start(server.clone()).await;
    assert_eq!(max_effects(&mcp), [stock, Effects::read_only(), Effects::pure()]);

    let inside = Effects::reads(Resource::new("mcp").child("s"));
    assert_eq!(
        max_effects(&start(server.confined()).await),
        [inside.clone(), inside, Effects::pure()]
    );
}
