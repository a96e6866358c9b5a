//! Guesses that an agent learns by itself.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use headstart::{
    Agent, ErrorKind,
    event::GuessFate,
    read_ahead::{Learner, ReadAhead},
    tool::raw_tool,
};
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};

use crate::{released::stored, support::*};

/// One session: a prompt, a call of `first` that gives `result`, and then one call of `next` for
/// each of `inputs`, in replies of their own.
struct Story {
    prompt: String,
    input: Value,
    result: String,
    inputs: Vec<Value>,
}

fn story(result: impl ToString, inputs: impl Into<Vec<Value>>) -> Story {
    Story {
        prompt: "Go.".into(),
        input: json!({}),
        result: result.to_string(),
        inputs: inputs.into(),
    }
}

/// Plays the story in a new agent, and returns the inputs that were guessed and how many were taken.
async fn play(story: Story, learner: &Learner) -> (Vec<Value>, usize) {
    let schema =
        json!({"type": "object", "properties": {"a": {}, "b": {"examples": ["open", "closed"]}}});
    let guessed: Arc<Mutex<Vec<Value>>> = Arc::default();
    let log = guessed.clone();
    let next = raw_tool("next", "Reads.", schema.clone(), move |input, cx| {
        log.lock().unwrap().extend(cx.is_guess().then(|| input.decode::<Value>().unwrap()));
        async { Ok("Fine.") }
    });
    let first = raw_tool("first", "Reads.", schema, move |_, _| {
        std::future::ready(Ok(story.result.clone()))
    });
    let later =
        story.inputs.into_iter().map(|input| Turn::new().first_token(ms(10)).call("next", input));
    let turns = [Turn::new().call("first", story.input)].into_iter().chain(later);
    let agent = Agent::builder(Sim::new(turns.chain(["Done.".into()])))
        .tools([first.read_only(), next.read_only().read_ahead(Duration::from_secs(60))])
        .max_result_bytes(usize::MAX)
        .read_ahead(ReadAhead::new().learn(learner.clone()));
    let guesses = agent.build().unwrap().query(story.prompt).await.unwrap().timeline.guesses;
    let taken = guesses.iter().filter(|guess| matches!(guess.fate, GuessFate::Taken(_))).count();
    (guessed.lock().unwrap().clone(), taken)
}

/// A name, and the story of session `n`, whose values all hold `secret` or its number.
type Kind = (&'static str, fn(usize) -> Story);

const KINDS: [Kind; 13] = [
    ("a field", |n| {
        story(json!({"user": {"id": format!("secret{n}")}}), [json!({"a": format!("secret{n}")})])
    }),
    ("a number", |n| story(json!({"id": 700 + n}), [json!({"a": 700 + n})])),
    ("no arguments", |_| story("Fine.", [json!({})])),
    ("items of a list", |n| {
        let ids = [format!("secret{n}x"), format!("secret{n}y")];
        story(json!({"ids": ids}), ids.map(|id| json!({"a": id})))
    }),
    ("two fields of each item", |n| {
        let leg = |leg| json!({"a": format!("secret{n}{leg}"), "b": format!("day{n}{leg}")});
        story(json!({"legs": [leg(1), leg(2)]}), [leg(1), leg(2)])
    }),
    ("keys of a map", |n| {
        let key = format!("secret{}", "z".repeat(n));
        story(json!({"cards": {&key: 5}}), [json!({"a": key})])
    }),
    ("fields below a map", |n| {
        let card = |card| json!({"bank": format!("bank{n}{card}")});
        let cards = json!({format!("secret{n}a"): card(1), format!("secret{n}b"): card(2)});
        story(cards, [1, 2].map(|card| json!({"a": format!("bank{n}{card}")})))
    }),
    ("words of a text", |n| {
        story(format!("She has order #secret{n}, I see."), [json!({"a": format!("#secret{n}")})])
    }),
    ("an earlier input and a result", |n| Story {
        input: json!({"a": format!("secret{n}")}),
        ..story(format!("line {n}"), [json!({"a": format!("secret{n}"), "b": format!("line {n}")})])
    }),
    ("plain words of the prompt", |n| Story {
        prompt: format!("Hello, my name is Ada{0} Secret{0}, and I need help.", "x".repeat(n)),
        ..story(
            "Fine.",
            [
                json!({"a": format!("Ada{}", "x".repeat(n)), "b": format!("Secret{}", "x".repeat(n))}),
            ],
        )
    }),
    ("a small number as a constant", |n| {
        story(json!({"id": format!("secret{n}")}), [json!({"a": format!("secret{n}"), "b": 12})])
    }),
    ("a constant of the schema", |n| {
        story(
            json!({"id": format!("secret{n}")}),
            [json!({"a": format!("secret{n}"), "b": "open"})],
        )
    }),
    ("the prompt and a result", |n| Story {
        prompt: format!("I am secret{n}@example.com."),
        ..story(json!([n + 50]), [json!({"a": format!("secret{n}@example.com"), "b": n + 50})])
    }),
];

#[tokio::test(start_paused = true)]
async fn each_kind_of_argument_is_learned_and_saved_without_values() {
    for (kind, story) in KINDS {
        let learner = Learner::new();
        for n in 1..6 {
            play(story(n), &learner).await;
        }
        let saved = learner.save();
        assert!(!saved.to_lowercase().contains("secret"), "{kind}: {saved}");

        // Exactly this session's calls are guessed, and nothing of the earlier sessions'.
        let expected = story(6).inputs;
        let loaded = Learner::load(&format!("\u{feff}{saved}\r\n")).unwrap();
        assert_eq!(play(story(6), &loaded).await, (expected.clone(), expected.len()), "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_habit_that_the_model_gives_up_is_no_longer_guessed() {
    let learner = Learner::new();
    let session = |n: usize, asks: bool| {
        story(
            json!({"id": n + 10}),
            asks.then(|| json!({"a": n + 10})).into_iter().collect::<Vec<_>>(),
        )
    };
    for (n, guesses) in [0, 1, 1].into_iter().enumerate() {
        assert_eq!(play(session(n, true), &learner).await.1, guesses);
    }
    let mut wasted = 0;
    for n in 0..60 {
        let mut never_asked = session(n, false);
        never_asked.inputs.push(json!({"a": [n]}));
        wasted += play(never_asked, &learner).await.0.len();
    }
    assert!((1..30).contains(&wasted), "{wasted} guesses were wasted");
}

#[tokio::test(start_paused = true)]
async fn of_a_huge_list_only_the_first_items_are_guessed() {
    let learner = Learner::new();
    let session = |items: usize| {
        let ids: Vec<_> = (0..items).map(|item| json!({"id": format!("{items}-{item}")})).collect();
        story(json!(ids), [json!({"a": format!("{items}-0")})])
    };
    for items in [1, 2] {
        play(session(items), &learner).await;
    }
    let (guessed, taken) = play(session(100_000), &learner).await;
    assert_eq!(taken, 1);
    assert!(guessed.len() <= 16, "{guessed:?}");
}

#[tokio::test(start_paused = true)]
async fn an_argument_that_the_schema_does_not_name_is_not_learned() {
    let learner = Learner::new();
    play(story(json!({"id": 5}), [json!({"secret": 5})]), &learner).await;
    assert!(!learner.save().contains("secret"));
}

/// Each file is what 7496c1b learned from the first four sessions of the kind that it is named for.
#[tokio::test(start_paused = true)]
async fn each_kind_of_argument_that_7496c1b_learned_is_guessed() {
    let earlier_result: Kind = ("an earlier result", |n| {
        let (user, card) = (format!("secret{n}u"), format!("secret{n}c"));
        let inputs = [json!({"a": user}), json!({"a": card, "b": user})];
        story(json!({"user": user, "card": card}), inputs)
    });
    let (mut played, mut missed) = (0, Vec::new());
    for (kind, story) in KINDS.into_iter().chain([earlier_result]) {
        let file = stored("7496c1b").join(format!("learners/{}.json", kind.replace(' ', "-")));
        // That release could not learn every kind.
        let Ok(saved) = fs::read_to_string(file) else { continue };
        let (guessed, taken) = play(story(5), &Learner::load(&saved).unwrap()).await;
        if taken < story(5).inputs.len() {
            missed.push((kind, guessed));
        }
        played += 1;
    }
    assert_eq!((played, missed), (11, vec![]));
}

/// Format 1 must load for ever, and its paths must keep their meaning: never edit this text.
#[tokio::test(start_paused = true)]
async fn a_learner_saved_in_format_1_loads() {
    let saved = r#"{"format":1,"patterns":[{"pattern":{"after":"first","tool":"next","arguments":[
        {"name":"a","from":"trigger","path":"16a763937d3b55d6","is_number":false}]},
        "score":{"hits":9.0,"tries":10.0}}]}"#;
    let story = story(json!({"orders": ["x"]}), [json!({"a": "x"})]);
    assert_eq!(play(story, &Learner::load(saved).unwrap()).await.1, 1);

    let damaged = [
        (saved.replace(r#""format":1"#, r#""format":3"#), "format 3"),
        (saved.replace("9.0", "90.0"), "90 hits in 10 tries"),
        (saved[..80].to_owned(), "is damaged"),
    ];
    for (text, cause) in damaged {
        let error = Learner::load(&text).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_has(error.to_string(), cause);
    }
}
