//! `headstart demo`: two tasks, each run in several ways, over real HTTP, against a scripted model.

mod orders;
mod trip;

use std::io::{self, Write};

use futures_util::future::try_join_all;
use headstart::{Agent, AgentBuilder, Dispatch, event::Outcome, model::Anthropic};
use headstart_sim::{Conversation, Server, Sim, Turn};

use crate::{
    console::fill,
    exit::{Failure, Status},
    report::LEGEND,
};

const INTRODUCTION: &str = "\
One task, five tool calls, three ways to dispatch them. The model is scripted \
and the tools only wait. The HTTP, the event stream and the times are real.";

const SECOND_SCENE: &str = "\
Most replies hold only one call, and then an early start gains nothing. \
But some of those calls can be foreseen. Rows marked ? are guesses, and ▒ is one that was not used.";

/// One way to run a scene's task: its title, and the agent's settings.
type Way = (&'static str, fn(AgentBuilder) -> AgentBuilder);

/// A task, and the ways to run it.
struct Scene<const N: usize> {
    prompt: &'static str,
    script: fn(&Conversation) -> Turn,
    with_tools: fn(AgentBuilder) -> AgentBuilder,
    ways: [Way; N],
}

const TRIP: Scene<3> = Scene {
    prompt: trip::PROMPT,
    script: trip::script,
    with_tools: trip::with_tools,
    ways: [
        ("The default: each read as soon as the model has written it", |it| it),
        ("AfterMessage: after the reply, in parallel", |it| it.dispatch(Dispatch::AfterMessage)),
        ("Sequential: after the reply, one call at a time", |it| it.dispatch(Dispatch::Sequential)),
    ],
};

const ORDERS: Scene<3> = Scene {
    prompt: orders::PROMPT,
    script: orders::script,
    with_tools: orders::with_tools,
    ways: [
        ("Each read when the model asks for it", |it| it),
        ("Reading ahead: each read as soon as it can be foreseen", |it| {
            it.read_ahead(orders::predictions())
        }),
        ("Asking ahead: the next request too, before the model has asked for the read", |it| {
            it.read_ahead(orders::predictions().extra_requests(0.5))
        }),
    ],
};

/// Plays both scenes, and draws each timeline `width` columns wide.
pub(crate) async fn show(width: usize) -> Result<Status, Failure> {
    let say = |text: &str| print(&fill(text, width));
    say(&format!("{INTRODUCTION}\n\n{LEGEND}\n"))?;
    let [default, after, sequential] = TRIP.play(width).await?;
    say(&format!(
        "The default took {default:.2} s, AfterMessage {after:.2} s and Sequential {sequential:.2} s.\n\
         The results were the same: read_plan waits for add_to_plan in every mode.\n"
    ))?;
    say(&format!("{SECOND_SCENE}\n"))?;
    let [plain, reading, asking] = ORDERS.play(width).await?;
    say(&format!(
        "Reading ahead took {reading:.2} s and asking ahead {asking:.2} s, against {plain:.2} s, \
         with the same results."
    ))?;
    Ok(Status::Done)
}

impl<const N: usize> Scene<N> {
    /// Runs the task in all ways at once, draws them on one scale, and returns the seconds that each took.
    async fn play(&self, width: usize) -> Result<[f64; N], Failure> {
        let server = Server::start(Sim::from_fn(self.script)).await;
        let server =
            server.map_err(|why| Failure::new(format!("cannot serve on loopback: {why}")))?;
        let runs = self.ways.map(|(_, configure)| self.run(&server, configure));
        let outcomes = try_join_all(runs).await?;
        let longest = outcomes.iter().map(|it| it.timeline.ended).max().unwrap_or_default();
        for ((title, _), outcome) in self.ways.iter().zip(&outcomes) {
            print(&fill(title, width))?;
            if outcome.text != outcomes[0].text {
                return Err(Failure::new(format!("this way gave other results: {}", outcome.text)));
            }
            print(&format!("{}\n", outcome.timeline.chart(width, longest)))?;
        }
        Ok(std::array::from_fn(|way| outcomes[way].timeline.ended.as_secs_f64()))
    }

    async fn run(
        &self,
        server: &Server,
        configure: fn(AgentBuilder) -> AgentBuilder,
    ) -> Result<Outcome, Failure> {
        let model =
            Anthropic::builder("scripted").api_key("unused").base_url(server.anthropic_url());
        let agent = (self.with_tools)(Agent::builder(model.build().map_err(Failure::new)?));
        let agent = configure(agent).build().map_err(Failure::new)?;
        agent.query(self.prompt).await.map_err(Failure::new)
    }
}

fn print(text: &str) -> Result<(), Failure> {
    io::stdout().write_all(text.as_bytes()).map_err(Failure::of_output)
}
