//! The tools on offer.

use std::{fs, io::ErrorKind, net::TcpListener, sync::Arc};

use headstart::{message::CallStatus, tool::Toolset};
use headstart_mcp::Mcp;
use headstart_sim::{Sim, Turn};
use serde_json::json;

use crate::{
    mock::{Mock, tool},
    support::*,
};

#[tokio::test]
async fn every_page_is_read_and_a_repeated_cursor_ends_the_list() {
    for cycle in [false, true] {
        let pages = [[tool("c"), tool("a")], [tool("b"), tool("a")]];
        let mock = Mock::new(json!({"pages": pages, "cycle": cycle}));
        assert_eq!(names(&start(mock.server()).await), ["mcp__s__a", "mcp__s__b", "mcp__s__c"]);
        assert_eq!(mock.received("tools/list").len(), 2);
    }
}

/// By an empty cursor a server may mean the next page, the first again, or one that it refuses.
#[tokio::test]
async fn an_empty_cursor_is_followed() {
    for (leads_to, count) in [(json!(1), 2), (json!(0), 1), (json!("an error"), 1)] {
        let pages = [[tool("a")], [tool("b")]];
        let mock = Mock::new(json!({"pages": pages, "empty_cursor": leads_to}));
        assert_eq!(names(&start(mock.server()).await), ["mcp__s__a", "mcp__s__b"][..count]);
        assert_eq!(mock.received("tools/list").len(), 2);
    }
}

#[tokio::test]
async fn awkward_names_are_legal_unique_and_stable_and_reach_their_own_tools() {
    let own = ["a.b".into(), "a_b".into(), "x".repeat(80), "x".repeat(79) + "y"];
    let all = Mock::with_tools(own.iter().map(|name| tool(name)));
    let mcp = start(all.server()).await;
    let turn = names(&mcp).into_iter().fold(Turn::new(), |turn, name| turn.call(name, json!({})));
    let answers: Vec<_> = run(&mcp, turn).await.0.iter().map(|result| result.text()).collect();
    assert_eq!(answers, own.each_ref().map(|name| format!("{name} {{}}")));

    let fewer = Mock::with_tools([tool(&own[3]), tool(&own[0])]);
    assert_eq!(names(&start(fewer.server()).await), [0, 3].map(|at| names(&mcp)[at].clone()));
}

#[tokio::test]
async fn an_odd_schema_is_adapted_or_costs_only_its_own_tool() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let remote = format!("http://{}/schema.json", listener.local_addr().unwrap());
    let id = json!({"properties": {"id": {"type": "integer"}}, "required": ["id"]});
    let schemas = [
        ("any_of", json!({"anyOf": [id, {"properties": {"name": {"type": "string"}}}]})),
        ("boolean", json!({"type": "object", "properties": {"id": true}})),
        ("dialect", json!({"$schema": remote, "type": "object"})),
        ("local", json!({"$ref": "#/$defs/In", "$defs": {"In": id}})),
        ("missing", json!(null)),
        ("x_invalid", json!({"type": "object", "properties": {"id": {"type": "int"}}})),
        ("x_remote", json!({"type": "object", "properties": {"id": {"$ref": remote}}})),
        ("x_string", json!("object")),
    ];
    let tools = schemas.iter().map(|(name, schema)| json!({"name": name, "inputSchema": schema}));
    let mock = Mock::with_tools(tools.chain([json!({"name": 7}), json!(null)]));
    let mcp = start(mock.server()).await;

    let usable: Vec<_> = schemas[..5].iter().map(|(name, _)| format!("mcp__s__{name}")).collect();
    let turn = usable.iter().fold(Turn::new(), |turn, name| turn.call(name, json!({"id": 1})));
    let sim = Sim::new([turn.call("mcp__s__any_of", json!({"id": "one"})), "Done.".into()]);
    agent(&mcp, &sim).query("Go.").await.unwrap();
    assert_eq!(sim.requests()[0].tool_names(), usable);
    let warnings = mcp.warnings();
    assert_eq!(warnings.len(), 5, "{warnings:?}");
    for (warning, (name, _)) in warnings.iter().zip(&schemas[5..]) {
        assert!(warning.contains(&format!("{name:?} is left out: its")), "{warning}");
    }
    let errors: Vec<_> = last_results(&sim).iter().map(|result| result.is_error()).collect();
    assert_eq!(errors, [false, false, false, false, false, true]);
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

/// One server waits for the other's listing, so this also needs them to start at once.
#[tokio::test]
async fn the_order_in_which_servers_start_leaves_no_trace() {
    let mut offers = Vec::new();
    for late in [0, 1] {
        let mocks = [Mock::new(json!({})), Mock::new(json!({}))];
        let go = mocks[late].file("go");
        mocks[late].rewrite(json!({"after": go}));
        let names = ["a", "b"];
        let builder = [late, 1 - late]
            .into_iter()
            .fold(Mcp::builder(), |builder, at| builder.server(names[at], mocks[at].server()));
        let release = async {
            until(|| !mocks[1 - late].received("tools/list").is_empty()).await;
            fs::write(&go, "").unwrap();
        };
        let (mcp, ()) = tokio::join!(builder.start(), release);
        offers.push(mcp.tools().iter().map(|tool| tool.spec().clone()).collect::<Vec<_>>());
    }
    assert_eq!(offers[0].len(), 20);
    assert_eq!(offers[0], offers[1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_list_applies_at_the_next_round() {
    for modern in [false, true] {
        let mock = Mock::new(json!({"pages": [[tool("grow")]], "modern": modern}));
        let mcp = start(mock.server()).await;
        let call = |name: &str| Turn::new().call(name, json!({}));
        let sim = Sim::new([call("mcp__s__grow"), call("mcp__s__grown"), "Done.".into()]);
        agent(&mcp, &sim).query("Go.").await.unwrap();
        assert_eq!(sim.requests()[0].tool_names(), ["mcp__s__grow"]);
        assert_eq!(sim.requests()[1].tool_names(), ["mcp__s__grow", "mcp__s__grown"]);
        assert_eq!(last_results(&sim)[0].text(), "grown {}");
    }
}

#[tokio::test]
async fn a_restart_with_the_same_tools_changes_nothing() {
    let mock = Mock::new(json!({}));
    let mcp = start(mock.server()).await;
    let before = mcp.tools();
    call(&mcp, "exit").await;
    assert!(!call(&mcp, "echo").await.is_error());
    assert!(Arc::ptr_eq(&before, &mcp.tools()));
}

#[tokio::test]
async fn deferred_tools_stay_out_of_the_prompt() {
    let mock = Mock::new(json!({}));
    let mcp = start(mock.server().deferred().defer_tool("echo", false)).await;
    let sim = Sim::new(["Done."]);
    agent(&mcp, &sim).query("Go.").await.unwrap();
    assert_eq!(sim.requests()[0].tool_names(), ["mcp__s__echo"]);
    assert_eq!(mcp.tools().len(), 10);
}

#[tokio::test]
async fn a_tool_that_the_file_turns_off_is_not_offered() {
    let mock = Mock::with_tools([tool("get"), tool("delete_repo"), tool("purge")]);
    let mut entry = mock.entry();
    entry["disabledTools"] = json!(["delete_*", "prge"]);
    let config = json!({"mcpServers": {"s": entry}}).to_string().parse().unwrap();
    let mcp = Mcp::builder().config(config).start().await;
    assert_eq!(names(&mcp), ["mcp__s__get"]);
    assert!(mcp.warnings()[0].ends_with(r#"["purge"] is off"#), "{:?}", mcp.warnings());
}

#[tokio::test]
async fn a_tuple_of_an_older_draft_is_offered_and_checked() {
    let pair = json!({"type": "array", "items": [{"type": "string"}, {"type": "boolean"}]});
    let schema = json!({"type": "object", "properties": {"pair": pair}});
    let mock = Mock::with_tools([json!({"name": "set", "inputSchema": schema})]);
    let mcp = start(mock.server()).await;
    for (second, status) in [(json!(true), CallStatus::Finished), (json!([]), CallStatus::Failed)] {
        assert_eq!(call_with(&mcp, "set", json!({"pair": ["a", second]})).await.status, status);
    }
}

#[tokio::test]
async fn a_tool_that_runs_only_as_a_task_is_left_out_with_a_warning() {
    let tools = ["forbidden", "optional", "required"].map(|support| {
        let mut tool = tool(support);
        tool["execution"] = json!({"taskSupport": support});
        tool
    });
    let mock = Mock::with_tools(tools);
    let mcp = start(mock.server().defer_tool("gone", true)).await;
    assert_eq!(names(&mcp), ["mcp__s__forbidden", "mcp__s__optional"]);
    let [task, setting] = mcp.warnings().try_into().unwrap();
    assert!(task.contains(r#""required" is left out: it runs only as an MCP task"#), "{task}");
    assert!(setting.contains(r#"names the tool "gone""#), "{setting}");
}

#[tokio::test]
async fn instructions_reach_the_model_in_the_rounds_that_have_their_tools() {
    for modern in [false, true] {
        let advised =
            Mock::new(json!({"instructions": "Use UTC.\nSearch first.", "modern": modern}));
        let plain = Mock::new(json!({}));
        let mcp = Mcp::builder().server("s", advised.server()).server("t", plain.server());
        let sim = Sim::new(["Done.", "Done."]);
        let agent = agent(&mcp.start().await, &sim);
        agent.query("Go.").await.unwrap();
        agent.query("Go.").tools(["mcp__t__echo"]).await.unwrap();
        let systems: Vec<_> =
            sim.requests().iter().map(|it| format!("{:?}", it.system())).collect();
        assert!(systems[0].contains(r"mcp__s__*"), "{systems:?}");
        assert!(systems[0].contains(r"\n> Use UTC.\n> Search first."), "{systems:?}");
        assert!(!systems[1].contains("UTC"), "{systems:?}");
    }
}

#[tokio::test]
async fn long_instructions_are_cut_with_a_warning() {
    let mock = Mock::new(json!({"instructions": "天".repeat(9000)}));
    let mcp = start(mock.server()).await;
    assert!(mcp.instructions("mcp__s__").unwrap().len() < 9000);
    assert!(mcp.warnings()[0].contains("instructions are cut"));
}

#[tokio::test]
async fn a_list_that_has_expired_is_fetched_again() {
    let mock = Mock::new(json!({"pages": [[tool("grow_unannounced")]], "ttl_ms": 0}));
    let mcp = start(mock.server()).await;
    call(&mcp, "grow_unannounced").await;
    until(|| names(&mcp).len() == 2).await;
}

#[tokio::test]
async fn a_call_that_needs_a_visit_to_a_page_is_refused_with_its_address() {
    let mock = Mock::new(json!({}));
    let mcp = start(mock.server()).await;
    let page = |url| json!({"mode": "url", "url": url, "message": "to link your account"});
    let pages = [page("https://shop.example/link?id=7"), page("javascript:steal()")];
    let input = json!({"code": -32042, "data": {"elicitations": pages}});
    let result = call_with(&mcp, "refuse", input).await;
    assert_eq!(result.status, CallStatus::Failed);
    assert!(result.text().ends_with("open https://shop.example/link?id=7 to link your account"));
}
