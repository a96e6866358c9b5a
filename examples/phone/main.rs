//! A shop's telephone assistant, over ConversationRelay: `cargo run --example phone`.
//!
//! With no settings, a scripted caller rings it on loopback, and the models are scripted too.
//!
//! To serve a real line, set `ANTHROPIC_API_KEY`, `TWILIO_AUTH_TOKEN` and `RELAY_URL`, the public
//! `wss://…/relay` that leads to port 8080. That has not been tried. You are then the staff: approve a
//! refund by typing the line that the program shows.

mod script;

use std::{env, future::ready, time::Duration};

use axum::{
    Router,
    extract::{
        State,
        ws::{Message, WebSocket, WebSocketUpgrade},
    },
    http::{HeaderMap, StatusCode},
    response::Response,
    routing::get,
};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use headstart::{
    Agent, BoxError, Error,
    event::EventKind,
    model::{Anthropic, Fallback},
    policy::{Hooks, Verdict},
    read_ahead::ReadAhead,
    tool,
    tool::{ToolContext, ToolError, hand_off_tool},
};
use headstart_ui::{
    relay::{Call, Twilio, Verified, end_call},
    voice::Voice,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    net::TcpListener,
    time::sleep,
};

/// Looks up an order.
#[tool(read_only, read_ahead = Duration::from_secs(30))]
async fn order(id: u32) -> String {
    sleep(Duration::from_millis(100)).await;
    format!("Order {id} is a teapot. It is packed, and will arrive on Friday.")
}

/// Changes where an order is sent.
#[tool]
async fn change_address(id: u32, address: String) -> String {
    sleep(Duration::from_millis(2200)).await;
    format!("Order {id} goes to {address}.")
}

/// Pays an order back.
#[tool]
async fn refund(id: u32) -> String {
    format!("Order {id} is refunded.")
}

/// Says goodbye and ends the call.
#[tool(ends_run)]
async fn hang_up(farewell: String, cx: ToolContext) -> Result<String, ToolError> {
    end_call(&cx, None)?;
    Ok(farewell)
}

fn agent(model: Fallback) -> Result<Agent, Error> {
    let desk = |name: &str| {
        Agent::builder(model.clone())
            .name(name)
            .system(format!("You answer the telephone at a shop's {name}. Use short sentences."))
            .patience(Duration::from_secs(5))
            .read_ahead(ReadAhead::new().extra_requests(1.0))
            .tool(order())
            .tool(hang_up())
    };
    let needs_staff = Hooks::new().guard(|call| async move {
        Ok(if call.name() == "refund" { Verdict::DeferAndContinue } else { Verdict::Allow })
    });
    let tell_staff = Hooks::new().on_event(|event| {
        if let EventKind::CallDeferred { call, .. } = &event.kind {
            println!("staff      to approve {:?}, type: {} {}", call.input, event.session, call.id);
        }
    });
    let billing = desk("billing").tool(refund()).hooks(needs_staff);
    let billing = billing.tool(hand_off_tool("reception", "Anything but money.")).build()?;
    let reception = desk("reception").tool(change_address()).hooks(tell_staff);
    reception.hand_off_when(&billing, "The caller wants money back.").build()
}

fn routes(agent: Agent, twilio: Twilio) -> Router {
    Router::new().route("/relay", get(connect)).with_state((agent, twilio))
}

async fn connect(
    State((agent, twilio)): State<(Agent, Twilio)>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, StatusCode> {
    let verified = twilio.verify(&headers).inspect_err(|error| eprintln!("{error}"));
    let verified = verified.map_err(|_| StatusCode::FORBIDDEN)?;
    Ok(upgrade.max_message_size(1 << 20).on_upgrade(|socket| {
        converse(agent, verified, socket).unwrap_or_else(|error| eprintln!("{error}"))
    }))
}

async fn converse(agent: Agent, verified: Verified, socket: WebSocket) -> Result<(), BoxError> {
    let (outgoing, incoming) = socket.split();
    let incoming = incoming.inspect_err(|error| eprintln!("{error}"));
    let texts = incoming.filter_map(|message| match message {
        Ok(Message::Text(text)) => ready(Some(text.to_string())),
        _ => ready(None),
    });
    let call = Call::accept(verified, texts).await?;
    let session = agent.open(&call.setup().call_sid).await?;
    let voice = Voice::new(&session)
        .greeting("Hello, this is the tea shop.")
        .filler(Duration::from_millis(700), "One moment, please.");
    Ok(call.answer(voice).map(|frame| Ok(Message::text(frame))).forward(outgoing).await?)
}

async fn approve(agent: &Agent, session: &str, call: &str) -> Result<(), BoxError> {
    agent.open(session).await?.resolve(call, Verdict::Allow).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Ok(token) = env::var("TWILIO_AUTH_TOKEN") else { return script::play().await };
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).init();
    let twilio = Twilio::new(&token, &env::var("RELAY_URL").map_err(|_| "set RELAY_URL")?)?;
    let (primary, spare) = ("claude-haiku-5-5", "claude-sonnet-5-6");
    let agent = agent(Fallback::new(Anthropic::from_env(primary)?, Anthropic::from_env(spare)?))?;
    let listener = TcpListener::bind("127.0.0.1:8080").await?;
    let server = tokio::spawn(axum::serve(listener, routes(agent.clone(), twilio)).into_future());

    let mut typed = BufReader::new(stdin()).lines();
    while let Some(line) = typed.next_line().await? {
        let (session, call) = line.trim().split_once(' ').unwrap_or_default();
        if let Err(error) = approve(&agent, session, call).await {
            eprintln!("{error}");
        }
    }
    Ok(server.await??)
}
