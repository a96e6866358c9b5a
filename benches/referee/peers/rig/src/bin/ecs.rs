//! rig-ecs, the kernel of rig's coding agent. It orders calls by their footprints, and retries.

use std::{sync::mpsc::channel, time::Duration};

use rig::{
    catalog::Catalog,
    operation::Completion,
    providers::anthropic::Anthropic,
    serve::{ErasedHandler, adapters::ModelAdapter},
};
use rig_ecs::{effects::Handler, prelude::*};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize, Serialize)]
struct Input {
    key: String,
    tag: String,
    note: Option<String>,
}

#[derive(Clone)]
struct Referee {
    url: String,
    http: reqwest::Client,
    runtime: tokio::runtime::Handle,
}

struct HttpTool<const N: usize>(Referee);

impl<const N: usize> Tool for HttpTool<N> {
    const NAME: &'static str = ["lookup", "update", "send"][N];
    type Args = Input;
    type Output = String;
    type Error = ToolExecutionError;

    fn description(&self) -> String {
        Self::NAME.into()
    }

    fn parameters(&self) -> Value {
        let text = json!({"type": "string"});
        json!({
            "type": "object",
            "properties": {"key": text, "tag": text, "note": text},
            "required": ["key", "tag"],
        })
    }

    fn footprint(&self, input: &Input) -> Touches {
        let scope = Scope::Paths(vec![format!("/{}", input.key).into()]);
        if Self::NAME == "lookup" { Touches::Reads(scope) } else { Touches::Writes(scope) }
    }

    async fn call(&self, _: &mut ToolContext, input: Input) -> Result<String, ToolExecutionError> {
        let Referee { url, http, runtime } = &self.0;
        let request = http.post(format!("{url}/tool/{}", Self::NAME)).json(&input);
        // Tools run on Bevy's task pool, and reqwest needs Tokio.
        let post = runtime.spawn(async move {
            let response = request.send().await.map_err(ToolExecutionError::from_error)?;
            let ok = response.status() == 200;
            let text = response.text().await.map_err(ToolExecutionError::from_error)?;
            if ok { Ok(text) } else { Err(ToolExecutionError::other(text)) }
        });
        post.await.map_err(ToolExecutionError::from_error)?
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    std::env::var("ANTHROPIC_BASE_URL")?; // never fall back to the public API
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let referee = Referee {
        url: std::env::var("REFEREE_URL")?,
        http: reqwest::Client::new(),
        runtime: runtime.handle().clone(),
    };
    let spec = Catalog::builtin().resolve("anthropic/claude-sonnet-4-5")?.shared();
    let model = Anthropic::from_env()?.completion("claude-sonnet-4-5");
    let handler =
        Handler(ErasedHandler::new(ModelAdapter::<Completion>::new(spec.reference(), model)));

    let (wake, woken) = channel();
    let mut app = App::new();
    app.add_plugins(TaskPoolPlugin::default())
        .insert_resource(Wake::new(move || _ = wake.send(())))
        .add_plugins(AgentPlugin)
        .add_tool(HttpTool::<0>(referee.clone()))
        .add_tool(HttpTool::<1>(referee.clone()))
        .add_tool(HttpTool::<2>(referee))
        .add_observer(
            |settled: On<bevy_ecs::lifecycle::Add<Settled>>,
             turns: Query<&TurnOutcome>,
             mut exit: MessageWriter<AppExit>| {
                if let Ok(outcome) = turns.get(settled.entity) {
                    eprintln!("{outcome:?}");
                    exit.write(AppExit::Success);
                }
            },
        );
    app.finish();
    let agent = app.world_mut().spawn((Agent, Connection { spec, handler })).id();
    app.update();
    app.world_mut().trigger(Deliver::new(agent, "Go.", DeliveryMode::Steer));
    while app.should_exit().is_none() {
        app.update();
        _ = woken.recv_timeout(Duration::from_millis(100));
        woken.try_iter().count();
    }
    Ok(())
}
