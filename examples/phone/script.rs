//! Stands in for the carrier, the caller, the staff and the models.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use headstart::{
    BoxError,
    event::EventKind,
    message::{Block, CallStatus, Role},
    model::Fallback,
    session::{Events, Session},
};
use headstart_sim::{Conversation, Fault, Sim, Turn};
use headstart_ui::relay::Twilio;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};
use tokio_tungstenite::{
    WebSocketStream, client_async,
    tungstenite::{Message, client::IntoClientRequest},
};

const AUTH_TOKEN: &str = "dummy";
const PUBLIC_URL: &str = "wss://example.com/relay";
/// What Twilio would send for that token and URL.
const SIGNATURE: &str = "kGKdm7Hwfi81CG7SG84jXDPjUgs=";
const CALL_ID: &str = "CA1";

const FIRST_TOKEN: Duration = Duration::from_millis(300);
/// How long the recogniser waits in silence before it confirms a turn.
const END_OF_TURN: Duration = Duration::from_millis(600);

pub async fn play() -> Result<(), BoxError> {
    let model = |name, breaks| Sim::from_fn(move |asked| reply(asked, breaks)).with_name(name);
    let agent = crate::agent(Fallback::new(model("primary", true), model("spare", false)))?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let routes = crate::routes(agent.clone(), Twilio::new(AUTH_TOKEN, PUBLIC_URL)?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    let session = agent.open(CALL_ID).await?;
    tokio::spawn(comment(session.subscribe()));

    let mut request = format!("ws://{address}/relay").into_client_request()?;
    request.headers_mut().insert("x-twilio-signature", SIGNATURE.parse()?);
    let (socket, _) = client_async(request, TcpStream::connect(address).await?).await?;
    let mut caller = Caller { socket, waits_since: None };

    caller.send(json!({"type": "setup", "callSid": CALL_ID, "from": "+15555550100"})).await?;
    caller.listen(&["Hello, this is the tea shop."]).await?;

    caller.pause_after("Where is order 40").await?;
    caller.pause_after("Where is order 42?").await?;
    caller.finish("Where is order 42?").await?;
    caller.listen(&["Order 42 is packed."]).await?;

    caller.finish("Send it to 5 Elm Street.").await?;
    caller.listen(&["One moment, please."]).await?;
    println!("caller     (talks over it, after \"One moment\")");
    caller.send(json!({"type": "interrupt", "utteranceUntilInterrupt": "One moment"})).await?;
    caller.finish("And when will it come?").await?;
    caller.listen(&["One moment, please."]).await?;
    caller.listen(&["It goes to 5 Elm Street.", "It will arrive on Friday."]).await?;

    caller.finish("That is too late. I want a refund.").await?;
    caller.listen(&["Billing here.", "A colleague has to approve that."]).await?;
    caller.finish("Will that take long?").await?;
    caller.listen(&["Only a moment."]).await?;
    println!("staff      (approves)");
    let pending = session.pending().pop().ok_or("no refund waits for staff")?;
    crate::approve(&agent, CALL_ID, &pending.id).await?;
    caller.listen(&["Your refund has gone through."]).await?;

    caller.finish("Thank you, that is all.").await?;
    caller.listen(&["Goodbye!"]).await?;
    while caller.receive().await?["type"] != "end" {}
    println!("           (the assistant hangs up)");
    print_history(&session);
    Ok(())
}

struct Caller {
    socket: WebSocketStream<TcpStream>,
    /// When the latest turn was confirmed, until the first word that follows it.
    waits_since: Option<Instant>,
}

impl Caller {
    async fn send(&mut self, frame: Value) -> Result<(), BoxError> {
        Ok(self.socket.send(Message::text(frame.to_string())).await?)
    }

    async fn receive(&mut self) -> Result<Value, BoxError> {
        let message = timeout(Duration::from_secs(30), self.socket.next()).await?;
        Ok(serde_json::from_str(message.ok_or("the line has dropped")??.to_text()?)?)
    }

    async fn pause_after(&mut self, words: &str) -> Result<(), BoxError> {
        println!("caller     {words} …");
        self.send(json!({"type": "prompt", "voicePrompt": words, "last": false})).await?;
        sleep(END_OF_TURN).await;
        Ok(())
    }

    async fn finish(&mut self, words: &str) -> Result<(), BoxError> {
        println!("caller     {words}");
        self.waits_since = Some(Instant::now());
        self.send(json!({"type": "prompt", "voicePrompt": words, "last": true})).await
    }

    /// Fails unless exactly these sentences come next.
    async fn listen(&mut self, sentences: &[&str]) -> Result<(), BoxError> {
        let mut heard = Vec::new();
        loop {
            let frame = self.receive().await?;
            if frame["last"] == true && heard.len() >= sentences.len() {
                break;
            }
            let text = frame["token"].as_str().ok_or("the call has ended early")?.trim();
            if !text.is_empty() {
                let wait = self.waits_since.take().map(|since| since.elapsed().as_millis());
                let wait = wait.map(|ms| format!("  [waited {ms} ms]")).unwrap_or_default();
                println!("assistant  {text}{wait}");
                heard.push(text.to_owned());
            }
        }
        if heard != sentences {
            return Err(format!("the caller expected {sentences:?}").into());
        }
        Ok(())
    }
}

/// What a model says next. One that `breaks` loses its connection in the middle of one answer.
fn reply(asked: &Conversation, breaks: bool) -> Turn {
    let said: Vec<Block> = asked.messages().iter().flat_map(|it| it.user_blocks()).collect();
    let words = said.last().and_then(Block::as_text).unwrap_or_default();
    let has_called = |name: &str| asked.calls().iter().any(|(call, _)| call.name == name);
    let has_text = |text: &str| asked.messages().iter().any(|it| it.text().contains(text));
    let turn = Turn::new().first_token(FIRST_TOKEN);

    if let Some(number) = words.strip_prefix("Where is order ") {
        let id: u32 = number.trim_end_matches('?').parse().unwrap_or_default();
        if !has_called("order") {
            return turn.call("order", json!({"id": id}));
        }
        return turn.text(format!("Order {id} is packed."));
    }
    match words {
        "Send it to 5 Elm Street." => {
            turn.call("change_address", json!({"id": 42, "address": "5 Elm Street"}))
        }
        "And when will it come?" if breaks => {
            turn.text("It goes to 5 Elm Street. It will").unclosed().fail(Fault::Disconnect)
        }
        "And when will it come?" => turn.text("arrive on Friday."),
        "Thank you, that is all." => turn.call("hang_up", json!({"farewell": "Goodbye!"})),
        _ if has_text("is refunded") => turn.text("Your refund has gone through."),
        "Will that take long?" => turn.text("Only a moment."),
        _ if !asked.tool_names().contains(&"refund") => turn.call("transfer_to_billing", json!({})),
        _ if !has_called("refund") => turn.text("Billing here.").call("refund", json!({"id": 42})),
        _ => turn.text("A colleague has to approve that."),
    }
}

/// Prints what happens behind the words.
async fn comment(mut events: Events) {
    while let Some(event) = events.next().await {
        let comment = match event.kind {
            EventKind::GuessedReplyWasted { .. } => {
                "a request for the wrong draft is dropped".to_owned()
            }
            EventKind::GuessedReplyTaken { head_start, .. } => {
                format!("a draft's reply is taken, {} ms ahead", head_start.as_millis())
            }
            EventKind::CallFinished { name, result, .. }
                if result.status == CallStatus::Finished =>
            {
                format!("{name} has finished")
            }
            EventKind::Retrying { .. } => {
                "the reply breaks, and the spare model goes on".to_owned()
            }
            EventKind::HandedOff { agent, .. } => format!("over to {agent}"),
            _ => continue,
        };
        println!("           ({comment})");
    }
}

fn print_history(session: &Session) {
    println!("\nWhat the history says was spoken:");
    for message in session.messages().iter() {
        let (who, text) = match message.role() {
            Role::User => {
                ("caller", message.user_blocks().iter().filter_map(Block::as_text).collect())
            }
            _ => ("assistant", message.text()),
        };
        if !text.is_empty() {
            println!("{who:<10} {}", text.trim());
        }
    }
}
