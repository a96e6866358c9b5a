//! What a person sees and may do by default, and what each grant adds.

use headstart::{
    ErrorKind,
    message::{Block, Notice},
    policy::{Hooks, Verdict},
    session::Session,
    tool::raw_tool,
};
use headstart_sim::Turn;
use headstart_ui::{View, ag_ui, ai_sdk};
use serde_json::{Value, json};

use crate::support::*;

/// What each of the ways to read a conversation shows of the answer to one prompt.
async fn shown(start: impl Fn() -> Session, grant: impl Fn(View) -> View) -> [String; 5] {
    let (one, other) = (grant(View::new(&start())), grant(View::new(&start())));
    let forms = [
        post(&one, chat(json!([user("Hello.")]))).await,
        run_agent(&other, asking("Hello.")).await,
        read(ai_sdk::reconnect(&one).unwrap()).await,
        read(input(json!([])).reconnect(&one)).await,
        ai_sdk::messages(&one),
    ];
    forms.map(|form| {
        // Deltas may part a word.
        let deltas = form.iter().filter_map(|it| it["delta"].as_str());
        deltas.collect::<String>() + &json!(form).to_string()
    })
}

#[track_caller]
fn assert_hidden(forms: &[String], secret: &str) {
    forms.iter().for_each(|form| assert!(!form.contains(secret), "{secret:?} is in {form}"));
}

#[track_caller]
fn assert_shown(forms: &[String], words: &str) {
    forms.iter().for_each(|form| assert!(form.contains(words), "{words:?} is not in {form}"));
}

#[tokio::test(start_paused = true)]
async fn a_tools_error_stays_on_the_server_even_if_the_tool_is_shown() {
    let start = || {
        let orders = raw_tool("orders", "Lists.", json!({"type": "object"}), |_, _| async {
            Err::<String, _>(std::io::Error::other("cannot reach shop:dummy-password@db").into())
        });
        session(agent([Turn::new().call("orders", json!({})), "Try later.".into()]).tool(orders))
    };
    assert_hidden(&shown(start, |view| view).await, "dummy-password");
    let with_tools = shown(start, |view| view.show_tools(|_| true)).await;
    assert_hidden(&with_tools, "dummy-password");
    assert_shown(&with_tools, "The call failed.");
    let with_errors = shown(start, |view| view.show_tools(|_| true).show_errors()).await;
    assert_shown(&with_errors, "dummy-password");
}

#[tokio::test(start_paused = true)]
async fn a_runs_error_is_shown_only_if_granted() {
    let hooks = || Hooks::new().on_stop(async |_, _| Err("no route to db".into()));
    let start = || session(agent(["Hi.".into()]).hooks(hooks()));
    assert_hidden(&shown(start, |view| view).await, "no route");
    assert_shown(&shown(start, View::show_errors).await[..2], "no route");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_in_the_background_does_not_hold_the_chat_up() {
    let postpone = Hooks::new().guard(async |_| Ok(Verdict::DeferAndContinue));
    let turns = [Turn::new().call("save", json!({})), "Soon.".into(), "Hello.".into()];
    let session = session(agent(turns).hooks(postpone));
    let first = post(trusted(&session), chat(json!([user("Save.")]))).await;
    let replayed = read(ai_sdk::reconnect(trusted(&session)).unwrap()).await;
    for chunks in [first, replayed] {
        assert_eq!(screen(&chunks), "[save]Soon.");
        assert!(of_type(&chunks, "tool-approval-request").is_empty());
    }
    assert_eq!(screen(&post(trusted(&session), chat(json!([user("Hi.")]))).await), "Hello.");
    assert_eq!(session.pending().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn reasoning_is_shown_only_if_granted() {
    let start = || session(agent([Turn::new().thinking("Floor is 40.").text("I offer 55.")]));
    let plain = shown(start, |view| view).await;
    assert_hidden(&plain, "Floor");
    assert_shown(&plain, "I offer 55.");
    assert_shown(&shown(start, View::show_reasoning).await, "Floor is 40.");
}

#[tokio::test(start_paused = true)]
async fn only_the_chosen_tools_are_shown() {
    let start = || {
        let score = raw_tool("fraud_score", "Rates.", json!({"type": "object"}), |_, _| async {
            Ok("Risky.")
        });
        let calls =
            Turn::new().call("fraud_score", json!({"card": "visa"})).call("save", json!({}));
        session(agent([calls, "Thanks.".into()]).tool(score))
    };
    assert_hidden(&shown(start, |view| view).await, "Saved.");
    let forms = shown(start, |view| view.show_tools(|name| name == "save")).await;
    ["fraud", "visa", "Risky"].into_iter().for_each(|secret| assert_hidden(&forms, secret));
    assert_shown(&forms, "Saved.");
}

#[tokio::test(start_paused = true)]
async fn what_hooks_added_is_never_the_users_words() {
    let start = || {
        let hooks = Hooks::new()
            .on_prompt(async |blocks: Vec<Block>, _| {
                Ok(vec![Block::text(format!("Tier: tin. {}", blocks[0].as_text().unwrap()))])
            })
            .on_stop(async |answer: String, _| {
                Ok(answer.contains("refund").then(|| "They are flagged.".to_owned()))
            });
        session(agent(["Have a refund.".into(), "I will pass this on.".into()]).hooks(hooks))
    };
    let plain = shown(start, |view| view).await;
    ["Tier", "flagged"].into_iter().for_each(|secret| assert_hidden(&plain, secret));
    assert_shown(&plain[3..], "Hello.");

    let granted = shown(start, View::show_hook_text).await;
    assert_shown(&granted[3..], r#"Tier: tin. Hello.\nThey are flagged."#);
    assert_shown(&granted[3..], r#""role":"system""#);
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_looks_like_a_note_is_the_users_and_a_notice_is_not() {
    let session = session(agent(["Seen.".into(), "Read.".into()]));
    let receipt = session.post(Notice::new("crm", json!("Owes us."))).await.unwrap();
    receipt.answer().await;
    post(&session, chat(json!([user("[See attached.]")]))).await;
    let page = [json!(ai_sdk::messages(&session)).to_string()];
    assert_shown(&page, "[See attached.]");
    assert_hidden(&page, "Owes");
}

/// A session whose call `a` of `save` waits for approval, and what its client was sent.
async fn awaiting_approval(grant: fn(View) -> View) -> (View, Session, Vec<Value>) {
    let turns = [Turn::new().call("save", json!({"cents": 700})).id("a"), "Done.".into()];
    let session = session(deferring(agent(turns)));
    let view = grant(View::new(&session));
    let chunks = post(&view, chat(json!([user("Refund.")]))).await;
    (view, session, chunks)
}

fn deciding(approved: bool) -> (ai_sdk::Request, ag_ui::Request) {
    let approval = json!({"id": "a", "approved": approved});
    let part = json!({"type": "tool-save", "state": "approval-responded", "approval": approval});
    let resume =
        json!({"interruptId": "a", "status": "resolved", "payload": {"approved": approved}});
    let input = json!({"threadId": "t", "runId": "r", "messages": [], "resume": [resume]});
    (chat(json!([{"role": "assistant", "parts": [part]}])), serde_json::from_value(input).unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_client_decides_only_on_the_calls_that_it_is_granted() {
    let others: fn(View) -> View = |view| {
        let view = view.show_tools(|_| true).run_in_client(|_| true);
        view.allow_approvals(|call| call.name == "send")
    };
    for grant in [|view| view, others] {
        let (view, session, chunks) = awaiting_approval(grant).await;
        assert_hidden(&[json!([chunks, ai_sdk::messages(&view)]).to_string()], "approval");
        for (chat, input) in [deciding(true), deciding(false)] {
            for answer in
                [chat.answer(&view, |run| run).await, input.answer(&view, |run| run).await]
            {
                let refusal = answer.err().unwrap();
                assert_eq!(refusal.kind(), ErrorKind::InvalidRequest);
                assert!(refusal.to_string().contains("allow_approvals"), "{refusal}");
            }
        }
        assert_eq!(session.pending().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_approver_sees_the_input_and_not_the_result_of_a_tool_that_is_not_shown() {
    let (view, session, chunks) = awaiting_approval(|view| view.allow_approvals(|_| true)).await;
    assert_eq!(of_type(&chunks, "tool-approval-request").len(), 1);
    assert_eq!(of_type(&chunks, "tool-input-available")[0]["input"]["cents"], 700);
    assert_eq!(ai_sdk::messages(&view)[1]["parts"][0]["state"], "approval-requested");

    assert_eq!(screen(&post(&view, deciding(true).0).await), r#"=""Done."#);
    assert_eq!(session.messages()[2].results().next().unwrap().text(), "Saved.");
}

#[tokio::test(start_paused = true)]
async fn a_client_neither_gets_nor_answers_an_external_call_that_is_not_its_own() {
    let turns = [Turn::new().call("locate", json!({})).id("a"), "Done.".into()];
    let session = session(agent(turns).tool(locate()));
    let view = View::new(&session).allow_approvals(|_| true);
    assert_hidden(&[json!(run_agent(&view, asking("Go.")).await).to_string()], "locate");

    let result = input(json!([{"id": "m", "role": "tool", "toolCallId": "a", "content": "Oslo"}]));
    let refusal = result.answer(&view, |run| run).await.err().unwrap();
    assert!(refusal.to_string().contains("run_in_client"), "{refusal}");
    read(result.answer(view.run_in_client(|_| true), |run| run).await.unwrap()).await;
    assert!(session.pending().is_empty());
}
