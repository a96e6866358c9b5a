//! A telephone call over ConversationRelay. The `phone` example plays one over a real socket.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use headstart::{
    AgentBuilder, ErrorKind, Json,
    session::Session,
    tool::{DynTool, ToolContext, raw_tool},
};
use headstart_sim::{Fault, Gate, Sim, Turn};
use headstart_ui::{
    relay::{Call, Verified, end_call},
    voice::Voice,
};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};

use crate::voice::{agent, books, dialogue, ms};

const SETUP: &str = r#"{"type": "setup", "callSid": "CA1"}"#;

struct Carrier {
    session: Session,
    to_agent: mpsc::Sender<String>,
    from_agent: BoxStream<'static, String>,
    errors: std::sync::mpsc::Receiver<String>,
}

impl Carrier {
    async fn ring(agent: AgentBuilder) -> Self {
        Self::connect(agent.build().unwrap().session(), SETUP).await
    }

    async fn connect(session: Session, setup: &str) -> Self {
        let (to_agent, mut incoming) = mpsc::channel(32);
        to_agent.try_send(setup.to_owned()).unwrap();
        let incoming = stream::poll_fn(move |cx| incoming.poll_recv(cx));
        let (report, errors) = std::sync::mpsc::channel();
        let call = Call::accept(Verified::without_checking(), incoming).await.unwrap();
        let call = call.on_error(move |error| report.send(error.to_string()).unwrap());
        let from_agent = call.answer(Voice::new(&session)).boxed();
        Self { session, to_agent, from_agent, errors }
    }

    fn send(&self, frame: impl ToString) {
        self.to_agent.try_send(frame.to_string()).unwrap();
    }

    fn say(&self, words: &str) {
        self.send(json!({"type": "prompt", "voicePrompt": words, "lang": "en-US", "last": true}));
    }

    /// The frames that come until there are three seconds of silence.
    async fn frames(&mut self) -> Vec<Value> {
        let mut frames = Vec::new();
        while let Ok(Some(frame)) = timeout(ms(3000), self.from_agent.next()).await {
            frames.push(serde_json::from_str(&frame).unwrap());
        }
        frames
    }

    async fn speech(&mut self) -> String {
        self.frames().await.iter().filter_map(|frame| frame["token"].as_str()).collect()
    }
}

fn hang_up() -> DynTool {
    let end = |_: Json, cx: ToolContext| async move {
        end_call(&cx, Some("to a person"))?;
        Ok("Goodbye.")
    };
    raw_tool("hang_up", "Ends the call.", json!({"type": "object"}), end).ends_run()
}

#[tokio::test(start_paused = true)]
async fn a_turn_is_answered_in_sentences_and_a_partial_prompt_is_not() {
    let mut carrier = Carrier::ring(agent(&Sim::new(["Yes. Say \"when\"."]))).await;
    carrier.send(json!({"type": "prompt", "voicePrompt": "Are you", "last": false}));
    carrier.send(json!({"type": "info", "name": "clientSpeaking", "value": "on"}));
    carrier.say(" ");
    assert_eq!(carrier.speech().await, "");

    carrier.say("Are you there?");
    let text = |token, last| json!({"type": "text", "token": token, "last": last});
    let expected = [text("Yes. ", false), text("Say \"when\". ", false), text("", true)];
    assert_eq!(carrier.frames().await, expected);
    assert_eq!(carrier.errors.try_iter().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_cuts_the_answer_whether_or_not_its_run_has_ended() {
    let answer = Turn::new().text("We open at nine. We close at five. And");
    for answer in [answer.clone().unclosed().gate(&Gate::new()), answer] {
        let mut carrier = Carrier::ring(agent(&Sim::new([answer, "Yes.".into()]))).await;
        carrier.say("When?");
        carrier.speech().await;
        carrier.send(json!({"type": "interrupt", "utteranceUntilInterrupt": "we open at"}));
        carrier.say("On Sunday too?");
        assert_eq!(carrier.speech().await, "Yes. ");
        assert_eq!(dialogue(&carrier.session), ["When?", "We open at", "On Sunday too?", "Yes."]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_may_report_only_the_words_since_the_last_pause() {
    let first = Turn::new().text("Booking now.").call("book", json!({}));
    let mut carrier = Carrier::ring(agent(&Sim::new([first, "It is on Friday.".into()]))).await;
    carrier.say("Book it.");
    assert_eq!(carrier.speech().await + &carrier.speech().await, "Booking now. It is on Friday. ");
    carrier.send(json!({"type": "interrupt", "utteranceUntilInterrupt": "It is"}));
    carrier.speech().await;
    assert_eq!(dialogue(&carrier.session), ["Book it.", "Booking now.", "It is"]);
}

#[tokio::test(start_paused = true)]
async fn bad_frames_are_reported_and_leave_the_answer_whole() {
    let gate = Gate::new();
    let sim = Sim::new([Turn::new().text("It is ").gate(&gate).text("on Friday.")]);
    let mut carrier = Carrier::ring(agent(&sim)).await;
    carrier.say("When?");
    assert_eq!(carrier.speech().await, "");
    let huge =
        json!({"type": "prompt", "voicePrompt": "a".repeat(70_000), "last": true}).to_string();
    let cases = [
        ("{\"type\":", "EOF"),
        (r#"{"type": "dance\u001b"}"#, "unknown variant `dance\\u{1b}`"),
        (r#"{"type": "prompt", "last": true}"#, "voicePrompt"),
        (r#"{"type": "error", "description": "No such voice."}"#, "No such voice."),
        (SETUP, "second `setup`"),
        (huge.as_str(), "over 65536"),
    ];
    for (frame, cause) in cases {
        carrier.send(frame);
        assert_eq!(carrier.speech().await, "");
        let error = carrier.errors.try_recv().unwrap();
        assert!(error.contains(cause), "{error}");
    }
    gate.open();
    assert_eq!(carrier.speech().await, "It is on Friday. ");
}

#[tokio::test(start_paused = true)]
async fn a_call_begins_only_with_a_setup_frame() {
    let accept =
        |frames: BoxStream<'static, String>| Call::accept(Verified::without_checking(), frames);
    let only = |frame: &str| stream::iter([frame.to_owned()]).boxed();
    let cases = [
        (only(r#"{"type": "dtmf", "digit": "1"}"#), ErrorKind::Protocol),
        (only(r#"{"type": "setup"}"#), ErrorKind::Protocol),
        (stream::empty().boxed(), ErrorKind::Connection),
        (stream::pending().boxed(), ErrorKind::Timeout),
    ];
    for (frames, kind) in cases {
        assert_eq!(accept(frames).await.unwrap_err().kind(), kind);
    }
    for parameters in [json!(null), json!({"user": "ada"})] {
        let setup = json!({
            "type": "setup", "callSid": "v2:x", "callLegId": "1", "from": null, "to": "+15555550100",
            "customParameters": parameters,
        });
        let setup = accept(only(&setup.to_string())).await.unwrap().setup().clone();
        assert_eq!((&*setup.call_sid, setup.from), ("v2:x", None));
        assert_eq!(setup.custom_parameters.get("user"), parameters.get("user"));
    }
}

#[tokio::test(start_paused = true)]
async fn keys_make_one_turn_at_a_hash_or_a_pause() {
    let mut carrier = Carrier::ring(agent(&Sim::new(["Thanks.", "Fine."]))).await;
    for keys in ["42#", "7"] {
        keys.chars().for_each(|digit| carrier.send(json!({"type": "dtmf", "digit": digit})));
        carrier.speech().await;
    }
    let expected = ["Keys pressed: 42#", "Thanks.", "Keys pressed: 7", "Fine."];
    assert_eq!(dialogue(&carrier.session), expected);
}

#[tokio::test(start_paused = true)]
async fn a_tool_ends_the_call_after_its_last_words_but_not_from_a_broken_reply() {
    let ends = Turn::new().call("hang_up", json!({}));
    let broken = ends.clone().wait(ms(10)).fail(Fault::Disconnect);
    let sim = Sim::new([broken, "Anything else?".into(), ends]);
    let mut carrier = Carrier::ring(agent(&sim).tool(hang_up())).await;
    carrier.say("Thanks.");
    assert_eq!(carrier.frames().await.len(), 2);

    let start = Instant::now();
    carrier.say("No.");
    let frames = carrier.frames().await;
    assert_eq!(frames[0]["token"], "Goodbye. ");
    assert_eq!(frames[2..], [json!({"type": "end", "handoffData": "to a person"})]);
    assert_eq!(start.elapsed(), ms(8 * 70 + 500));
}

#[tokio::test(start_paused = true)]
async fn when_the_caller_hangs_up_a_write_finishes_and_no_request_follows() {
    let sim = Sim::new([books(), Turn::new().call("hang_up", json!({})), "Oh.".into()]);
    let mut carrier = Carrier::ring(agent(&sim).tool(hang_up())).await;
    carrier.say("Book it.");
    carrier.speech().await;
    drop(carrier.to_agent);
    assert_eq!(carrier.from_agent.next().await, None);
    tokio::time::sleep(ms(10_000)).await;
    assert_eq!(sim.request_count(), 1);

    carrier.session.send("Hang up.").await.unwrap();
    let asked = sim.requests().pop().unwrap();
    let results: Vec<String> = asked.calls().iter().map(|(_, result)| result.text()).collect();
    assert_eq!(results[0], "Booked.");
    assert!(results[1].contains("no telephone call"), "{results:?}");
}

#[tokio::test(start_paused = true)]
async fn a_closed_session_or_a_dead_line_ends_the_call() {
    for closes in [true, false] {
        let carrier = Carrier::ring(agent(&Sim::new(["Hi."]))).await;
        if closes {
            carrier.session.close().await;
        }
        assert_eq!(carrier.from_agent.collect::<Vec<_>>().await, [r#"{"type":"end"}"#]);
        assert_eq!(carrier.errors.try_iter().count(), usize::from(!closes));
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_connection_ends_the_first_which_hears_nothing_of_it() {
    let sim = Sim::new([books(), "Your code is 12.".into()]);
    let mut first = Carrier::ring(agent(&sim)).await;
    first.say("Book it.");
    first.speech().await;

    let mut second = Carrier::connect(first.session.clone(), SETUP).await;
    let overheard = tokio::spawn(first.from_agent.collect::<Vec<_>>());
    second.say("What is my code?");
    assert_eq!(second.speech().await, "Your code is 12. ");
    assert_eq!(overheard.await.unwrap(), [""; 0]);
    assert!(first.errors.try_recv().unwrap().contains("another connection"));
    assert_eq!(sim.requests()[1].calls()[0].1.text(), "Booked.");
}

#[tokio::test(start_paused = true)]
async fn on_telnyx_an_answer_waits_for_the_words_before_it_unless_the_caller_speaks() {
    const TELNYX: &str = r#"{"type": "setup", "callSid": "1", "callControlId": "v3:x"}"#;
    let cases = [
        (SETUP, false, "Open. ", 0),
        (TELNYX, false, "Open. ", 12 * 70 + 500),
        (TELNYX, true, "Yes? ", 0),
    ];
    for (setup, speaks, expected, wait) in cases {
        let looks = Turn::new().text("Let me look.").call("look", json!({}));
        let sim = Sim::from_fn(move |asked| match asked.calls().len() {
            0 => looks.clone(),
            _ if asked.messages().iter().any(|it| it.text().contains("Wait.")) => "Yes?".into(),
            _ => "Open.".into(),
        });
        let look =
            raw_tool("look", "Looks.", json!({"type": "object"}), |_: Json, _| async { Ok("") });
        let session = agent(&sim).tool(look).build().unwrap().session();
        let mut carrier = Carrier::connect(session, setup).await;
        let start = Instant::now();
        carrier.say("Are you open?");
        while !carrier.from_agent.next().await.unwrap().contains("true") {}
        if speaks {
            carrier.say("Wait.");
        }
        let frame: Value = serde_json::from_str(&carrier.from_agent.next().await.unwrap()).unwrap();
        assert_eq!((&frame["token"], start.elapsed()), (&json!(expected), ms(wait)));
        assert_eq!(dialogue(&carrier.session).contains(&"Open.".to_owned()), !speaks);
    }
}
