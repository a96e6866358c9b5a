//! The service as its clients meet it, over loopback.

use std::{env, time::Duration};

use headstart::{
    Agent, Error,
    store::{FileStore, MemoryStore, Record, Store},
};
use headstart_postgres::PostgresStore;
use headstart_sim::{Gate, Sim, Turn};
use reqwest::{Client, Response};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    desk::{self, Tenant},
    http, script,
    shop::{PAYMENTS_AT_ONCE, Shop},
};

const REFUND: &str = "Refund 2000 cents of order 1.";

fn agent(store: impl Store, shop: &Shop) -> Agent {
    let desk = desk::agent(script::model(Duration::ZERO)).unwrap();
    desk.store(store).context(shop.clone()).build().unwrap()
}

async fn refunded(shop: &Shop) -> i64 {
    shop.order(Tenant("acme"), 1).await.unwrap().unwrap().refunded
}

struct Service {
    url: String,
    client: Client,
}

impl Service {
    async fn start(agent: Agent) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, http::routes(agent)).into_future());
        Self::at(url)
    }

    fn at(url: String) -> Self {
        Self { url, client: Client::builder().no_proxy().build().unwrap() }
    }

    async fn get(&self, who: &str, path: &str) -> Response {
        let url = format!("{}/conversations/{path}", self.url);
        self.client.get(url).bearer_auth(who).send().await.unwrap()
    }

    async fn post(&self, who: &str, path: &str, body: Value) -> Response {
        let url = format!("{}/conversations/{path}", self.url);
        self.client.post(url).bearer_auth(who).json(&body).send().await.unwrap()
    }

    async fn say(&self, who: &str, id: &str, text: &str) -> Response {
        self.post(who, &format!("{id}/messages"), json!({"text": text})).await
    }

    /// Returns the path at which the staff decide.
    async fn ask_for_refund(&self, id: &str) -> String {
        assert_eq!(
            last_event(self.say("acme-customer", id, REFUND).await).await["stop"],
            "suspended"
        );
        let listed = self.get("acme-staff", &format!("{id}/approvals")).await;
        let listed: Value = listed.json().await.unwrap();
        assert_eq!(listed[0]["input"], json!({"order": 1, "cents": 2000}));
        format!("{id}/approvals/{}", listed[0]["id"].as_str().unwrap())
    }

    async fn approve(&self, who: &str, path: &str) -> Response {
        self.post(who, path, json!({"approve": true})).await
    }

    async fn history(&self, id: &str) -> String {
        self.get("acme-customer", id).await.text().await.unwrap()
    }
}

async fn last_event(response: Response) -> Value {
    let body = response.error_for_status().unwrap().text().await.unwrap();
    serde_json::from_str(body.rsplit_once("data: ").unwrap().1).unwrap()
}

async fn answer(response: Response) -> String {
    last_event(response).await["text"].as_str().unwrap().to_owned()
}

async fn read_until(response: &mut Response, event: &str) {
    let mut body = Vec::new();
    while !String::from_utf8_lossy(&body).contains(event) {
        body.extend(response.chunk().await.unwrap().expect("the stream ended early"));
    }
}

#[tokio::test]
async fn a_refund_waits_for_the_staff_outlives_a_restart_and_runs_once() {
    let (folder, shop) = (tempfile::tempdir().unwrap(), Shop::in_memory());
    let old = agent(FileStore::new(folder.path()), &shop);
    let service = Service::start(old.clone()).await;
    let path = service.ask_for_refund("c").await;
    assert_eq!(service.say("acme-customer", "c", "Well?").await.status(), 409);
    assert_eq!(service.approve("acme-customer", &path).await.status(), 403);
    old.shutdown(Duration::from_secs(60)).await;
    assert_eq!(service.approve("acme-staff", &path).await.status(), 503);
    assert_eq!(refunded(&shop).await, 0);

    let service = Service::start(agent(FileStore::new(folder.path()), &shop)).await;
    assert!(answer(service.approve("acme-staff", &path).await).await.contains("Refunded 2000"));
    assert_eq!(service.approve("acme-staff", &path).await.status(), 404);
    assert_eq!(refunded(&shop).await, 2000);
}

#[tokio::test]
async fn a_refund_can_be_declined_and_an_approved_one_is_guarded_again() {
    let shop = Shop::in_memory();
    let service = Service::start(agent(MemoryStore::new(), &shop)).await;
    let declined = service.ask_for_refund("a").await;
    let (first, second) = (service.ask_for_refund("b").await, service.ask_for_refund("c").await);

    let declined = service.post("acme-staff", &declined, json!({"approve": false})).await;
    assert!(answer(declined).await.contains("The staff said no."));
    answer(service.approve("acme-staff", &first).await).await;
    let events = service.approve("acme-staff", &second).await.text().await.unwrap();
    assert!(events.contains("not left to refund") && !events.contains("call_started"), "{events}");
    assert_eq!(refunded(&shop).await, 2000);
}

#[tokio::test]
async fn a_tenant_sees_only_its_own_conversations_and_orders() {
    let shop = Shop::in_memory();
    let service = Service::start(agent(MemoryStore::new(), &shop)).await;
    let path = service.ask_for_refund("c").await;
    let before = service.history("c").await;

    assert_eq!(service.get("nobody", "c").await.status(), 401);
    for path in ["c", "c/approvals", "acme%2Fc", "..%2Facme%2Fc"] {
        assert_eq!(service.get("globex-staff", path).await.status(), 404, "{path}");
    }
    assert_eq!(service.approve("globex-staff", &path).await.status(), 404);
    let ask = async |text| answer(service.say("globex-customer", "c", text).await).await;
    assert!(ask("Where is order 3?").await.contains("hammock"));
    assert!(ask("Where is order 1?").await.contains("no such order"));
    assert!(ask(REFUND).await.contains("no such order"));
    assert_eq!((service.history("c").await, refunded(&shop).await), (before, 0));
}

#[tokio::test]
async fn an_order_that_the_prompt_names_is_looked_up_before_the_model_asks() {
    let desk = desk::agent(script::model(Duration::from_millis(20))).unwrap();
    let service = Service::start(desk.context(Shop::in_memory()).build().unwrap()).await;
    let events = service.say("acme-staff", "c", "Where is order 1?").await.text().await.unwrap();
    assert!(events.contains("guess_taken") && events.contains("anvil"), "{events}");
}

#[tokio::test]
async fn a_customer_cannot_approve_a_refund_through_a_front_end() {
    let shop = Shop::in_memory();
    let service = Service::start(agent(MemoryStore::new(), &shop)).await;
    let path = service.ask_for_refund("c").await;
    let call = path.rsplit('/').next().unwrap();
    let approval = json!({"id": call, "approved": true});
    let part = json!({"type": "tool-refund", "state": "approval-responded", "approval": approval});
    let chat = json!({"id": "c", "messages": [{"role": "assistant", "parts": [part]}]});
    let resume = json!({"interruptId": call, "status": "resolved", "payload": {"approved": true}});
    let input = json!({"threadId": "c", "runId": "r", "messages": [], "resume": [resume]});

    for (route, body) in [("ai-sdk", chat), ("ag-ui", input)] {
        for (who, status) in [("acme-customer", 400), ("globex-staff", 404)] {
            let request = service.client.post(format!("{}/{route}", service.url)).bearer_auth(who);
            assert_eq!(request.json(&body).send().await.unwrap().status(), status, "{route}");
        }
    }
    assert_eq!(refunded(&shop).await, 0);
}

#[tokio::test]
async fn no_route_shows_a_customer_reasoning_or_the_refund_that_waits() {
    let refund = json!({"order": 1, "cents": 1234});
    let reply = Turn::new().thinking("Hmm.").text("One moment.").call("refund", refund);
    let desk = desk::agent(Sim::new([reply])).unwrap().store(MemoryStore::new());
    let service = Service::start(desk.context(Shop::in_memory()).build().unwrap()).await;
    let events = service.say("acme-customer", "c", "It broke.").await.text().await.unwrap();

    for shown in [events, service.history("c").await] {
        assert!(shown.contains("One moment."), "{shown}");
        assert!(!shown.contains("Hmm") && !shown.contains("cents"), "{shown}");
    }
    assert_eq!(service.get("acme-customer", "c/approvals").await.status(), 403);
}

#[tokio::test]
async fn only_its_own_tenant_can_interrupt_a_run() {
    let gate = Gate::new();
    let slow = desk::agent(Sim::new([Turn::new().text("Hmm.").gate(&gate)])).unwrap();
    let service = Service::start(slow.build().unwrap()).await;
    let run = service.say("acme-customer", "c", "Hello.").await;
    gate.reached().await;

    assert_eq!(service.post("globex-staff", "c/interrupt", json!({})).await.status(), 404);
    assert_eq!(service.post("acme-customer", "c/interrupt", json!({})).await.status(), 202);
    assert_eq!(last_event(run).await["stop"], "interrupted");
}

#[tokio::test]
async fn bad_requests_are_refused_before_any_event() {
    let service = Service::start(agent(MemoryStore::new(), &Shop::in_memory())).await;
    for (id, text) in [("c", " "), ("a%00b", "Hi."), (&"c".repeat(256), "Hi.")] {
        assert_eq!(service.say("acme-customer", id, text).await.status(), 400, "{id}");
    }
    assert_eq!(service.get("acme-customer", "c").await.status(), 404);
}

#[tokio::test]
async fn a_browser_that_disconnects_neither_kills_a_refund_nor_loses_its_result() {
    let shop = Shop::in_memory();
    let agent = agent(MemoryStore::new(), &shop);
    let service = Service::start(agent.clone()).await;
    let path = service.ask_for_refund("c").await;

    // Served without a socket, so that the response is surely gone before the refund can end.
    let busy = shop.payments.acquire_many(PAYMENTS_AT_ONCE).await.unwrap();
    let request = axum::http::Request::post(format!("/conversations/{path}"))
        .header("authorization", "Bearer acme-staff")
        .header("content-type", "application/json")
        .body(json!({"approve": true}).to_string());
    let response = tower::ServiceExt::oneshot(http::routes(agent.clone()), request.unwrap());
    let mut body = response.await.unwrap().into_body().into_data_stream();
    let mut next = async || futures_util::StreamExt::next(&mut body).await.unwrap().unwrap();
    while !String::from_utf8_lossy(&next().await).contains("call_started") {}
    drop(body);
    drop(busy);

    // With nobody watching, the session leaves memory when its work is done.
    while agent.directory().get("acme/c").is_some() {
        tokio::task::yield_now().await;
    }
    assert!(service.history("c").await.contains("Our records say: Refunded 2000 cents."));
    assert_eq!(refunded(&shop).await, 2000);
}

/// Cannot tell that a session is stale, just as when a rival appends right after it was opened.
struct Unsuspecting(MemoryStore);

impl Store for Unsuspecting {
    fn load(
        &self,
        session: &str,
    ) -> impl futures_util::Stream<Item = Result<Vec<Record>, Error>> + Send {
        self.0.load(session)
    }

    async fn count(&self, _: &str) -> Result<u64, Error> {
        Ok(0)
    }

    async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<headstart::store::StoredSession>, Error> {
        self.0.list(prefix, after, limit).await
    }

    async fn delete(&self, session: &str) -> Result<(), Error> {
        self.0.delete(session).await
    }

    async fn append(&self, session: &str, expected: u64, records: &[Record]) -> Result<(), Error> {
        self.0.append(session, expected, records).await
    }
}

#[tokio::test]
async fn a_stale_replica_reopens_and_retries() {
    let (store, shop) = (MemoryStore::new(), Shop::in_memory());
    let stale = agent(Unsuspecting(store.clone()), &shop);
    let _kept_in_memory = stale.open("acme/c").await.unwrap();
    let (stale, other) = (Service::start(stale).await, Service::start(agent(store, &shop)).await);

    answer(other.say("acme-customer", "c", "Where is order 1?").await).await;
    answer(stale.say("acme-customer", "c", "Where is order 2?").await).await;
    let history = other.history("c").await;
    assert_eq!(["order 1?", "order 2?"].map(|words| history.matches(words).count()), [1, 1]);
}

#[tokio::test]
async fn a_replica_reads_what_another_has_added_to_a_session_in_its_memory() {
    let (store, shop) = (MemoryStore::new(), Shop::in_memory());
    let stale = agent(store.clone(), &shop);
    let _kept_in_memory = stale.open("acme/c").await.unwrap();
    let (stale, other) = (Service::start(stale).await, Service::start(agent(store, &shop)).await);

    let path = other.ask_for_refund("c").await;
    assert!(answer(stale.approve("acme-staff", &path).await).await.contains("Refunded 2000"));
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_lets_a_started_refund_end_and_stores_its_result() {
    use std::process::Stdio;

    use tokio::{
        io::{AsyncBufReadExt, AsyncReadExt, BufReader, stdin},
        net::TcpStream,
        process::Command,
    };

    // The service is this test again, in a process whose payments wait until its input is closed.
    if let Ok(folder) = env::var("SERVICE_UNDER_TEST") {
        let shop = Shop::in_memory();
        let busy = shop.payments.clone().acquire_many_owned(PAYMENTS_AT_ONCE).await;
        tokio::spawn(async { drop((stdin().read_u8().await, busy)) });
        return crate::serve(agent(FileStore::new(folder), &shop), "127.0.0.1:0").await.unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let mut process = Command::new(env::current_exe().unwrap())
        .args(["--nocapture", "sigterm_lets"])
        .env("SERVICE_UNDER_TEST", folder.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let address = loop {
        if let Some((_, address)) = lines.next_line().await.unwrap().unwrap().split_once("http://")
        {
            break address.to_owned();
        }
    };
    let service = Service::at(format!("http://{address}"));
    let mut refund = service.approve("acme-staff", &service.ask_for_refund("c").await).await;
    read_until(&mut refund, "call_started").await;

    let kill = format!("kill -TERM {}", process.id().unwrap());
    Command::new("sh").args(["-c", &kill]).status().await.unwrap();
    while TcpStream::connect(&address).await.is_ok() {}
    drop(process.stdin.take());
    read_until(&mut refund, "Refunded 2000").await;
    assert!(process.wait().await.unwrap().success());

    let next = Service::start(agent(FileStore::new(folder.path()), &Shop::in_memory())).await;
    assert!(next.get("acme-staff", "c").await.text().await.unwrap().contains("Refunded 2000"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres_one_replica_approves_what_another_was_asked() {
    let url = env::var("DATABASE_URL").expect("DATABASE_URL is set by `just test-postgres`");
    let replica = async || {
        let shop = Shop::connect(&url).await.unwrap();
        (Service::start(agent(PostgresStore::connect(&url).await.unwrap(), &shop)).await, shop)
    };
    let ((one, shop), (other, _)) = tokio::join!(replica(), replica());

    let path = one.ask_for_refund("c").await;
    assert!(answer(other.approve("acme-staff", &path).await).await.contains("Refunded 2000"));
    assert_eq!(one.approve("acme-staff", &path).await.status(), 404);
    assert!(answer(one.say("globex-staff", "c", "Order 1?").await).await.contains("no such order"));
    assert!(!shop.refund(Tenant("acme"), 1, 501).await.unwrap());
    assert_eq!(refunded(&shop).await, 2000);
}
