//! Guessed requests over HTTP. A gate holds the first reply until the last request has come.

use headstart::model::{Anthropic, Fallback, Hedge, Hermes, OpenAi, Responses};
use headstart_sim::{Gate, Server};

use super::*;

type Connect = fn(&Server) -> std::sync::Arc<dyn Model>;

fn chat(url: String) -> OpenAi {
    OpenAi::builder("sim").api_key("dummy").base_url(url).build().unwrap()
}

fn responses(server: &Server, websocket: bool) -> Responses {
    let builder = Responses::builder("sim").api_key("dummy").base_url(server.openai_url());
    builder.websocket(websocket).build().unwrap()
}

fn threads(server: &Server) -> Anthropic {
    let builder = Anthropic::builder("sim").api_key("dummy").base_url(server.anthropic_url());
    builder.threads(true).build().unwrap()
}

#[tokio::test]
async fn a_guessed_reply_is_taken_on_every_wire_and_through_every_wrapper() {
    use std::sync::Arc;
    let models: [(&str, Connect); 8] = [
        ("anthropic", |server| Arc::new(anthropic(server))),
        ("chat", |server| Arc::new(chat(server.openai_url()))),
        ("hermes", |server| Arc::new(Hermes::new(chat(server.hermes_url())))),
        ("responses", |server| Arc::new(responses(server, false))),
        ("websocket", |server| Arc::new(responses(server, true))),
        ("threads", |server| Arc::new(threads(server))),
        ("fallback", |server| {
            Arc::new(Fallback::new(anthropic(server), chat(server.openai_url())))
        }),
        ("hedge", |server| Arc::new(Hedge::new(anthropic(server)))),
    ];
    for (name, connect) in models {
        let (first, last) = (Gate::new(), Gate::new());
        let turns =
            vec![Turn::new().gate(&first).read("a", 100), Turn::new().gate(&last).text(ANSWER)];
        let sim = Sim::by_history([(ASK, turns), ("Thanks.", vec!["Bye.".into()])]);
        let server = Server::start(sim.clone()).await.unwrap();
        let session = agent(&World::default(), &connect(&server), in_turn(&["a"], 0.9))
            .build()
            .unwrap()
            .session();
        let run = session.send(ASK).start();
        last.reached().await;
        first.open();
        last.open();
        let outcome = run.await.unwrap();
        assert_eq!(
            (&*outcome.text, taken(&outcome), sim.request_count()),
            (ANSWER, vec![true], 2),
            "{name}"
        );
        assert_eq!(session.send("Thanks.").await.unwrap().text, "Bye.", "{name}");
        assert_eq!(sim.rejections(), [""; 0]);
    }
}

#[tokio::test]
async fn a_wrong_draft_does_not_use_up_the_servers_thread() {
    let drafted = Gate::new();
    let sim = Sim::new(["One.".into(), Turn::new().gate(&drafted).text("Wrong."), "Two.".into()]);
    let server = Server::start(sim.clone()).await.unwrap();
    let session =
        agent(&World::default(), &threads(&server), drafts_only()).build().unwrap().session();
    session.send("First.").await.unwrap();
    session.draft("Sec").unwrap();
    drafted.reached().await;
    assert_eq!(session.send("Second.").await.unwrap().text, "Two.");
    assert!(!sim.requests()[2].body().unwrap().contains("First."));
}
