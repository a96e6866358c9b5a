//! Finding deferred tools, locally and on the provider's side.

use std::sync::{Arc, Mutex};

use headstart::{
    Agent, AgentBuilder,
    message::{CallStatus, ToolResult},
    model::{Anthropic, AnthropicBuilder, ToolSearch},
    tool::{DynTool, Toolset, raw_tool},
};
use headstart_sim::{Server, Sim, Turn};
use headstart_tools::tool_search;
use serde_json::{Value, json};

use crate::support::{results, run};

/// Each service, what it is, and its five kinds of thing.
const SERVICES: [(&str, &str, &str); 20] = [
    ("github", "source code hosting", "issue pull_request branch release gist"),
    ("gitlab", "source code hosting", "issue merge_request pipeline runner snippet"),
    ("jira", "project tracking", "issue sprint epic board worklog"),
    ("slack", "team chat", "message channel reaction reminder user_group"),
    ("mail", "email", "message draft label filter attachment"),
    ("calendar", "scheduling", "event invitation room reminder working_hours"),
    ("drive", "cloud documents", "file folder comment permission revision"),
    ("billing", "payments", "invoice refund subscription coupon customer"),
    ("crm", "sales", "lead contact deal company note"),
    ("helpdesk", "customer support", "ticket macro article agent survey"),
    ("shop", "online retail", "product order discount review customer"),
    ("warehouse", "inventory", "shipment pallet supplier stock_count purchase_order"),
    ("hr", "people operations", "employee leave_request payslip job_opening candidate"),
    ("cloud", "infrastructure", "virtual_machine bucket snapshot firewall_rule load_balancer"),
    ("k8s", "Kubernetes clusters", "pod deployment secret namespace cron_job"),
    ("dns", "domain names", "zone record certificate redirect health_check"),
    ("monitor", "observability", "alert dashboard incident metric on_call_shift"),
    ("db", "PostgreSQL administration", "table index role backup replica"),
    ("travel", "business trips", "flight hotel_booking car_rental expense itinerary"),
    ("ads", "marketing", "campaign audience keyword budget creative"),
];

const ACTIONS: [(&str, &str); 10] = [
    ("create", "Create a new {}"),
    ("get", "Get the details of one {}"),
    ("list", "List every {}, a page at a time"),
    ("search", "Search for a {} by text"),
    ("update", "Update the fields of an existing {}"),
    ("delete", "Delete a {} permanently"),
    ("archive", "Archive a {} so that it is hidden"),
    ("restore", "Restore a {} that was archived"),
    ("export", "Export a {} as CSV or PDF"),
    ("history", "Show the history of changes to a {}"),
];

/// Queries that name the action and the thing as the catalogue does, in some inflection.
const IN_ITS_WORDS: [(&str, &str); 20] = [
    ("create a pull request on GitHub", "github_create_pull_request"),
    ("list the GitLab pipelines", "gitlab_list_pipeline"),
    ("search Jira issues about the login bug", "jira_search_issue"),
    ("archive the old Slack channel", "slack_archive_channel"),
    ("deleting email drafts", "mail_delete_draft"),
    ("update tomorrow's calendar event", "calendar_update_event"),
    ("restore a folder", "drive_restore_folder"),
    ("export last month's invoices to PDF", "billing_export_invoice"),
    ("history of the Acme deal", "crm_history_deal"),
    ("get details for support ticket 4411", "helpdesk_get_ticket"),
    ("I need to create a discount for the shop", "shop_create_discount"),
    ("list all purchase orders", "warehouse_list_purchase_order"),
    ("search candidates", "hr_search_candidate"),
    ("delete the firewall rule for port 22", "cloud_delete_firewall_rule"),
    ("list pods in kubernetes", "k8s_list_pod"),
    ("update a DNS record", "dns_update_record"),
    ("create incident", "monitor_create_incident"),
    ("restore the PostgreSQL backup", "db_restore_backup"),
    ("searching for flights to Oslo", "travel_search_flight"),
    ("updateCampaign", "ads_update_campaign"),
];

/// Queries with another word for the action, the thing or both.
const IN_OTHER_WORDS: [(&str, &str); 20] = [
    ("open a PR", "github_create_pull_request"),
    ("which CI runners do we have", "gitlab_list_runner"),
    ("start a new sprint", "jira_create_sprint"),
    ("post a message to the team chat", "slack_create_message"),
    ("find the email from Dana", "mail_search_message"),
    ("book a meeting", "calendar_create_event"),
    ("who changed this file", "drive_history_file"),
    ("cancel a subscription", "billing_delete_subscription"),
    ("add a sales lead", "crm_create_lead"),
    ("edit a help article", "helpdesk_update_article"),
    ("remove a product from the store", "shop_delete_product"),
    ("where is my shipment", "warehouse_get_shipment"),
    ("ask for time off", "hr_create_leave_request"),
    ("spin up a VM", "cloud_create_virtual_machine"),
    ("rotate a kubernetes secret", "k8s_update_secret"),
    ("issue a new TLS certificate", "dns_create_certificate"),
    ("hide a noisy alert", "monitor_archive_alert"),
    ("drop a table", "db_delete_table"),
    ("download my expenses as a spreadsheet", "travel_export_expense"),
    ("raise the marketing budget", "ads_update_budget"),
];

fn deferred(name: &str, description: &str, properties: Value) -> DynTool {
    let (schema, answer) = (json!({"type": "object", "properties": properties}), name.to_owned());
    raw_tool(name, description, schema, move |_, _| std::future::ready(Ok(answer.clone())))
        .deferred()
}

pub(crate) fn thousand_tools() -> Vec<DynTool> {
    let mut tools = Vec::new();
    for (service, about, things) in SERVICES {
        for thing in things.split(' ') {
            let words = thing.replace('_', " ");
            let id = json!({"type": "string", "description": format!("The {words}'s id.")});
            tools.extend(ACTIONS.map(|(action, does)| {
                let description =
                    format!("{}, in {service} ({about}).", does.replace("{}", &words));
                deferred(&format!("{service}_{action}_{thing}"), &description, json!({"id": id}))
            }));
        }
    }
    assert_eq!(tools.len(), 1000);
    tools
}

fn searching(inputs: impl IntoIterator<Item = Value>) -> Turn {
    inputs.into_iter().fold(Turn::new(), |turn, input| turn.call("tool_search", input))
}

fn agent(turn: Turn) -> AgentBuilder {
    Agent::builder(Sim::new([turn, Turn::new().text("Done.")])).tool(tool_search())
}

async fn search(tools: Vec<DynTool>, queries: &[&str]) -> Vec<ToolResult> {
    let turn = searching(queries.iter().map(|query| json!({"query": query})));
    results(&run(agent(turn).tools(tools)).await)
}

fn anthropic(server: &Server) -> AnthropicBuilder {
    Anthropic::builder("sim").api_key("dummy").base_url(server.anthropic_url())
}

#[tokio::test]
async fn a_thousand_deferred_tools_stay_out_of_the_request_until_one_is_found() {
    let sim = Sim::new([
        searching([json!({"query": "create a refund", "limit": 1})]),
        Turn::new().call("billing_create_refund", json!({})),
        Turn::new().text("Done."),
    ]);
    let server = Server::start(sim.clone()).await.unwrap();
    let model = anthropic(&server).build().unwrap();
    let outcome = run(Agent::builder(model).tool(tool_search()).tools(thousand_tools())).await;

    let requests = sim.requests();
    let bytes = requests[0].body().unwrap().len();
    assert!(bytes < 10_000, "the first request has {bytes} bytes");
    assert_eq!(requests[0].tool_names(), ["tool_search"]);
    assert_eq!(requests[1].tool_names(), ["tool_search", "billing_create_refund"]);
    assert_eq!(requests[2].tool_names(), requests[1].tool_names());
    assert_eq!(results(&outcome)[1].text(), "billing_create_refund");
}

#[tokio::test]
async fn queries_find_their_tool_among_a_thousand() {
    let cases = [IN_ITS_WORDS, IN_OTHER_WORDS].concat();
    let queries: Vec<_> = cases.iter().map(|(query, _)| *query).collect();
    let found = search(thousand_tools(), &queries).await;
    let ranks: Vec<_> = (cases.iter().zip(&found))
        .map(|((_, wanted), result)| result.loads.iter().position(|name| name == wanted))
        .collect();

    // How often the tool came first, and how often among the five: the rustdoc of `tool_search` has these.
    let hits = |ranks: &[Option<usize>]| {
        (ranks.iter().filter(|rank| **rank == Some(0)).count(), ranks.iter().flatten().count())
    };
    let (in_its_words, in_other_words) = ranks.split_at(IN_ITS_WORDS.len());
    assert_eq!([hits(in_its_words), hits(in_other_words)], [(20, 20), (5, 13)], "{ranks:?}");
}

#[tokio::test]
async fn everything_that_the_model_would_read_is_searched() {
    let nested = json!({"type": "array", "items": {"properties": {"postcode": {}}}});
    let tools = vec![
        deferred("mcp__maps__getElevation", "Height.", json!({})),
        deferred("parameter", "A.", json!({"addresses": nested})),
        deferred("described", "B.", json!({"x": {"description": "Degrees of latitude."}})),
        deferred("choice", "C.", json!({"unit": {"enum": ["kelvin", "celsius"]}})),
        deferred("hinted", "D.", json!({})).map_spec(|spec| {
            (spec.with_example(json!({"ticker": "NVDA"})).with_limits("Weekdays only."))
                .with_output_format("GeoJSON")
                .with_cost_hint("Two credits.")
        }),
        deferred("tenki", "都市の天気を調べる", json!({})),
    ];
    let cases = [
        ("elevations", "mcp__maps__getElevation"),
        ("postcode", "parameter"),
        ("LATITUDE", "described"),
        ("kelvin", "choice"),
        ("nvda", "hinted"),
        ("weekday", "hinted"),
        ("geojson", "hinted"),
        ("credit", "hinted"),
        ("明日の天気", "tenki"),
    ];
    let found = search(tools, &cases.map(|(query, _)| query)).await;
    for ((query, wanted), result) in cases.iter().zip(found) {
        assert_eq!(result.loads, [*wanted], "{query}");
    }
}

#[tokio::test]
async fn named_tools_come_first_and_ties_keep_the_catalogues_order() {
    let names = ["tag_b", "tag_c", "tag_a", "tag_d", "list"];
    let tools = names.map(|name| deferred(name, "Label something.", json!({})));
    let found = search(tools.into(), &["tag_d, tag_c", "something", "list"]).await;
    assert_eq!(found[0].loads[..2], ["tag_d", "tag_c"]);
    assert_eq!(found[1].loads[2..], ["tag_b", "tag_c", "tag_d"]);
    assert_eq!(
        found[2].text(),
        "You can now call these tools, best match first:\n- list: Label something."
    );
}

#[tokio::test]
async fn a_search_that_finds_nothing_says_why() {
    let listed = deferred("listed", "Zebras.", json!({})).map_spec(|it| it.with_deferred(false));
    let tools = vec![listed.clone(), deferred("hidden", "Lions.", json!({}))];
    for result in search(tools, &["zebras", "", "?!", "object properties"]).await {
        assert_eq!(result.text(), "None of the 1 tools matches. Try other words.");
        assert!(result.loads.is_empty());
    }
    assert!(search(vec![listed], &["zebras"]).await[0].text().contains("no more tools"));

    let greedy = searching([json!({"query": "all", "limit": 1000})]);
    assert_eq!(results(&run(agent(greedy)).await)[0].status, CallStatus::Failed);
}

#[tokio::test]
async fn the_search_follows_a_toolset_that_changes() {
    #[derive(Clone)]
    struct Changing(Arc<Mutex<Arc<[DynTool]>>>);

    impl Toolset for Changing {
        fn tools(&self) -> Arc<[DynTool]> {
            self.0.lock().unwrap().clone()
        }
    }

    let set = Changing(Arc::default());
    let sim = Sim::from_fn(|conversation| match conversation.turns() {
        0 => searching([json!({"query": "print"})]),
        _ => Turn::new().text("Done."),
    });
    let agent = Agent::builder(sim).tool(tool_search()).toolset(set.clone()).build().unwrap();
    for name in ["old", "new"] {
        *set.0.lock().unwrap() = [deferred(name, "Print a page.", json!({}))].into();
        assert_eq!(results(&agent.query("Go.").await.unwrap())[0].loads, [name]);
    }
}

#[tokio::test]
async fn with_the_providers_search_deferred_tools_go_out_marked() {
    let sim = Sim::new(["Done."]);
    let server = Server::start(sim.clone()).await.unwrap();
    let model = anthropic(&server).tool_search(ToolSearch::Bm25).build().unwrap();
    let listed = deferred("listed", "A.", json!({})).map_spec(|spec| spec.with_deferred(false));
    run(Agent::builder(model).tool(listed).tool(deferred("hidden", "B.", json!({})))).await;

    let body: Value = serde_json::from_str(sim.requests()[0].body().unwrap()).unwrap();
    let tools = body["tools"].as_array().unwrap();
    let tool = |name: &str| tools.iter().find(|tool| tool["name"] == name).expect(name);
    assert_eq!(tool("hidden")["defer_loading"], true);
    assert_eq!(tool("listed").get("defer_loading"), None);
    assert_eq!(tool("tool_search_tool_bm25").get("defer_loading"), None);
}
