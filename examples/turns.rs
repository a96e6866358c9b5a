//! A voice agent's text side: it hears what callers say on standard input, and prints what to speak.
//!
//! Each line in is `{"session": NAME, "event": EVENT, "text": WORDS}`. The events are `open`,
//! `partial`, `draft`, `final` and `close`. Each line out has the session, and `say` or `done`.
//!
//! The model is the one that `OPENAI_BASE_URL` names. `TURNS_TOOLS` is a JSON file that lists the
//! tools, which are posted to `$TURNS_URL/tool/SESSION/NAME`. The one optional argument is the cap
//! on extra requests, or `off`.

use std::{collections::HashMap, env, fs, time::Duration};

use headstart::{
    Agent, BoxError, Effects, Json, Resource,
    event::EventKind,
    model::OpenAi,
    read_ahead::{Learner, ReadAhead},
    session::Session,
    tool::{DynTool, ToolContext, ToolError, raw_tool},
};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

#[derive(Deserialize)]
struct Described {
    name: String,
    description: String,
    parameters: Json,
    writes: bool,
}

#[derive(Deserialize)]
struct Heard {
    session: String,
    event: String,
    #[serde(default)]
    text: String,
}

/// The name of the caller's conversation, as the tools' service knows it.
struct Conversation(String);

fn remote(client: reqwest::Client, service: String, tool: Described) -> DynTool {
    let Described { name, description, parameters, writes } = tool;
    let tool =
        raw_tool(name.clone(), description, parameters, move |input: Json, cx: ToolContext| {
            let conversation = cx.get::<Conversation>().map_or("", |it| &it.0);
            let request = client.post(format!("{service}/tool/{conversation}/{name}")).json(&input);
            async move {
                let response = request.send().await?;
                let (status, text) = (response.status(), response.text().await?);
                if status == 200 { Ok(text) } else { Err(ToolError::new(text)) }
            }
        });
    let records = Resource::new("records").per_session();
    if writes {
        tool.fixed_effects(Effects::writes(records))
    } else {
        tool.fixed_effects(Effects::reads(records)).read_ahead(Duration::from_secs(300))
    }
}

async fn answer(name: String, session: Session, said: String) {
    let mut run = session.send(said);
    while let Some(event) = run.next().await {
        if let EventKind::TextDelta { text, .. } = event.kind {
            println!("{}", json!({"session": name, "say": text}));
        }
    }
    if let Err(error) = run.await {
        eprintln!("{name}: {error}");
    }
    println!("{}", json!({"session": name, "done": true}));
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let variable = |name: &str| env::var(name).map_err(|_| format!("set {name}"));
    let (client, service) = (reqwest::Client::new(), variable("TURNS_URL")?);
    let tools: Vec<Described> = serde_json::from_slice(&fs::read(variable("TURNS_TOOLS")?)?)?;
    let tools = tools.into_iter().map(|tool| remote(client.clone(), service.clone(), tool));
    let hooks = headstart::policy::Hooks::new().before_request(|request, cx| async move {
        let Conversation(name) = cx.get().ok_or("the session has no conversation")?;
        Ok(request.with_system(format!("Conversation {name}")))
    });
    let mut agent = Agent::builder(OpenAi::from_env("model")?).tools(tools).hooks(hooks);
    let cap = env::args().nth(1).unwrap_or("0.7".into());
    let speculates = cap != "off";
    if speculates {
        agent =
            agent.read_ahead(ReadAhead::new().learn(Learner::new()).extra_requests(cap.parse()?));
    }
    let agent = agent.build()?;
    println!("{{}}");

    let mut sessions = HashMap::new();
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let Heard { session: name, event, text } = serde_json::from_str(&line)?;
        let session = sessions.entry(name.clone()).or_insert_with(|| agent.session());
        match event.as_str() {
            "open" => session.set_context(Conversation(name)),
            "partial" if speculates => session.partial(text)?,
            "draft" if speculates => session.draft(text)?,
            "final" => _ = tokio::spawn(answer(name, session.clone(), text)),
            "close" => _ = sessions.remove(&name),
            _ => {}
        }
    }
    Ok(())
}
