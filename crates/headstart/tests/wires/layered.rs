//! Tower middleware around a model.

use std::time::Duration;

use futures_util::future::join_all;
use headstart::{
    Agent, Error, ErrorKind,
    message::Price,
    model::{Anthropic, Hermes, Layered, Model, ModelService, OpenAi, Reply, Request},
};
use headstart_sim::{Server, Sim, Turn};
use tower::{ServiceBuilder, ServiceExt, layer::layer_fn, service_fn};

use crate::anthropic::{KEY, prompt};

#[tokio::test]
async fn a_fallback_layer_keeps_the_prices_and_the_smaller_window() {
    let busy = Server::start(Sim::new([Turn::status(529)])).await.unwrap();
    let spare = Server::start(Sim::new(["Hello."])).await.unwrap();
    let first = Anthropic::builder("claude-opus-5-6").base_url(busy.anthropic_url()).api_key(KEY);
    let first = first.build().unwrap();
    let second = OpenAi::builder("spare").base_url(spare.openai_url()).api_key(KEY);
    let second = second.price(Price::new(1.0, 2.0)).context_window(8_192).build().unwrap();

    let other = ModelService::new(second.clone());
    let fallback = layer_fn(move |inner: ModelService| {
        let other = other.clone();
        service_fn(move |request: Request| {
            let (inner, other) = (inner.clone(), other.clone());
            async move {
                match inner.oneshot(request.clone()).await {
                    Err(error) if error.is_retryable() => other.oneshot(request).await,
                    result => result,
                }
            }
        })
    });
    let model = Layered::new(first.clone(), fallback);
    assert_eq!((model.name(), model.info().provider()), ("claude-opus-5-6", "anthropic"));
    assert_eq!(model.info().context_window(), Some(1_000_000));

    let model = model.with_alternative(second);
    assert_eq!(model.info().price("claude-opus-5-6"), first.info().price("claude-opus-5-6"));
    assert_eq!(model.info().price("spare"), Some(Price::new(1.0, 2.0)));
    assert_eq!(model.info().context_window(), Some(8_192));
    let outcome = Agent::builder(model).build().unwrap().query("Hi").await.unwrap();
    assert_eq!(outcome.text, "Hello.");
    assert!(outcome.usage.cost().is_some_and(|cost| cost > 0.0));
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_is_not_silence_however_deep_it_lies() {
    let limit = ServiceBuilder::new().rate_limit(1, Duration::from_secs(60));
    let inner = Hermes::new(Layered::new(Sim::new(["a", "b", "c"]), limit));
    let model = Layered::new(inner, ServiceBuilder::new().concurrency_limit(2));
    let agent = Agent::builder(model).silence_timeout(Duration::from_secs(1)).max_retries(0);
    let agent = agent.build().unwrap();
    let start = tokio::time::Instant::now();
    for outcome in join_all((0..3).map(|_| agent.query("Hi").into_future())).await {
        outcome.unwrap();
    }
    assert_eq!(start.elapsed().as_secs(), 120);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_covers_the_start_of_a_reply_and_can_be_retried() {
    let minute = Duration::from_secs(60);
    let sim =
        Sim::new([Turn::from("late").first_token(minute), Turn::from("slow").lasting(minute)]);
    let model = Layered::new(sim, ServiceBuilder::new().timeout(minute / 2));
    let error: Error = Reply::read(model.stream(prompt())).await.unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Connection, true));
    assert!(error.to_string().contains("timed out"), "{error}");
    assert_eq!(Reply::read(model.stream(prompt())).await.unwrap().message.text(), "slow");
}
