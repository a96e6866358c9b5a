//! Rate limits, spending caps and outages.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use headstart::{Agent, ErrorKind, event::EventKind};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;
use tokio::time::Instant;

use super::server::*;
use crate::support::{assert_has, ms, watch};

#[tokio::test(start_paused = true)]
async fn a_wait_is_honoured_wherever_the_error_names_it() {
    let quota = "You exceeded your current quota, please check your plan and billing details.";
    let google = json!([{"error": {"message": quota, "details": [{"retryDelay": "41s"}]}}]);
    let raw = json!({"error": "slow down", "retry_after": 17}).to_string();
    let cases = [
        (refuse(429, "Rate limit reached. Please try again in 1m12.5s."), 72_500),
        (refuse(429, "Please retry after 26 seconds."), 26_000),
        (refuse(503, "Warming up; try again in 900ms"), 900),
        (refuse(403, "Rate limit exceeded: wait 2 minutes"), 120_000),
        (refuse(429, "The spend limit for this minute is reached. Try again in 20s."), 20_000),
        (refuse(429, "Retry after 1767614400, or try again in 3s."), 3_000),
        ((429, google.to_string()), 41_000),
        (
            (429, json!({"error": {"message": "Upstream", "metadata": {"raw": raw}}}).to_string()),
            17_000,
        ),
        ((429, json!({"message": "Slow down", "retry_after_ms": 2_500}).to_string()), 2_500),
    ];
    for (answer, wait) in cases {
        let count = AtomicUsize::new(0);
        let first = when(move |_| count.fetch_add(1, Relaxed) == 0, answer.clone());
        let (outcome, _) = finishes(go(Server::default().agent(&[], first)), &answer).await;
        assert_eq!(outcome.timeline.requests[1].sent, ms(wait), "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_is_waited_out_for_over_a_minute() {
    let end = Instant::now() + Duration::from_secs(70);
    let limited = when(move |_| Instant::now() < end, refuse(429, "Resets at 2026-01-05 12:00."));
    finishes(go(Server::default().agent(&[], limited)), "a rate limit").await;
}

#[tokio::test(start_paused = true)]
async fn sessions_that_are_told_the_same_short_wait_spread_out() {
    let agent = Agent::builder(Sim::from_fn(|_| Turn::status(529).retry_after(ms(1_000))));
    let agent = agent.build().unwrap();
    let mut second_delays = HashSet::new();
    for _ in 0..20 {
        let (events, _) = watch(agent.query("Go.")).await;
        let delays = events.into_iter().filter_map(|event| match event.kind {
            EventKind::Retrying { delay, .. } => Some(delay),
            _ => None,
        });
        let delays: Vec<Duration> = delays.collect();
        for (delay, least) in delays.iter().zip([1_000, 1_000, 1_500, 3_000, 6_000]) {
            assert!(*delay >= ms(least), "{delays:?}");
        }
        second_delays.insert(delays[1]);
    }
    assert!(second_delays.len() > 15);
}

#[tokio::test(start_paused = true)]
async fn a_spending_cap_or_a_bad_key_is_final() {
    let coded = json!({"error": {"message": "No.", "details": {"error_code": "spend_limit_hit"}}});
    for answer in [
        refuse(429, "This project has exceeded its monthly spending cap."),
        refuse(400, "Your credit balance is too low to access the API."),
        refuse(429, "Insufficient balance or no resource package. Please recharge."),
        refuse(400, "Budget has been exceeded! Current cost: 10.2, Max budget: 10"),
        refuse(400, "API key not valid. Please pass a valid API key."),
        refuse(400, "You have reached your specified API usage limits."),
        refuse(400, "You're out of extra usage."),
        (429, coded.to_string()),
    ] {
        let server = Server::default();
        let failure = go(server.agent(&[], when(|_| true, answer.clone()))).await.unwrap_err();
        assert_eq!((failure.kind(), server.refusals()), (ErrorKind::Auth, 1), "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_says_it_is_busy_gets_only_the_retries() {
    for answer in [refuse(503, "No."), refuse(500, "The model is overloaded."), refuse(529, "No.")]
    {
        let server = Server::default();
        go(server.agent(&[], when(|_| true, answer))).await.unwrap_err();
        assert_eq!(server.refusals(), 6);
    }
}

#[tokio::test(start_paused = true)]
async fn long_hidden_thinking_is_paid_for_only_once_more() {
    let sim = Sim::from_fn(|_| Turn::new().fail(Fault::Pings(Duration::from_secs(10))));
    let failure = go(Agent::builder(sim.clone())).await.unwrap_err();
    assert_eq!((failure.kind(), sim.request_count()), (ErrorKind::Timeout, 2));
    assert_has(failure.to_string(), "`progress_timeout`");
}
