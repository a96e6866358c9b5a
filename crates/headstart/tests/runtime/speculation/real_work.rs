//! Guesses keep out of the way of real requests.

use headstart::{
    ModelCall, RequestService,
    model::{Fallback, Layered},
};
use tokio::time::sleep;
use tower::{ServiceExt, layer::layer_fn, limit::ConcurrencyLimitLayer, service_fn};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_rate_limit_pauses_guessing() {
    let limited = Turn::status(429).retry_after(Duration::from_secs(20));
    let sim = Sim::new([limited, "One.".into(), "Two.".into(), "Three.".into()]);
    let session = agent(&World::default(), &sim, drafts_only()).build().unwrap().session();
    for (pause, guesses) in [(0, vec![false]), (15, vec![]), (6, vec![true])] {
        sleep(Duration::from_secs(pause)).await;
        session.draft(ASK).unwrap();
        sleep(ms(100)).await;
        assert_eq!(taken(&session.send(ASK).await.unwrap()), guesses);
    }
}

#[tokio::test(start_paused = true)]
async fn a_guess_gives_up_a_layers_permit_to_a_real_request() {
    let sim = Sim::from_fn(|_| slow().text(ANSWER));
    let agent = agent(&World::default(), &sim, drafts_only());
    let agent = agent.request_layer(ConcurrencyLimitLayer::new(1)).build().unwrap();
    let guessing = agent.session();
    guessing.draft(ASK).unwrap();
    sleep(ms(100)).await;
    assert!(first_word(&agent.query("Mine.").await.unwrap()) <= 1003);
}

#[tokio::test(start_paused = true)]
async fn a_guess_gives_up_a_permit_of_the_models_own_layers() {
    let model = Layered::new(Sim::from_fn(|_| slow().text(ANSWER)), ConcurrencyLimitLayer::new(1));
    let agent = agent(&World::default(), &model, drafts_only()).build().unwrap();
    let guessing = agent.session();
    guessing.draft(ASK).unwrap();
    sleep(ms(100)).await;
    assert!(first_word(&agent.query("Mine.").await.unwrap()) <= 1003);
}

#[tokio::test(start_paused = true)]
async fn a_guess_that_is_rate_limited_does_not_switch_a_fallback_to_its_spare() {
    let primary = Sim::new([Turn::status(429), "One.".into(), "Two.".into()]);
    let spare = Sim::from_fn(|_| "Spare.".into());
    let model = Fallback::new(primary, spare.clone());
    let session = agent(&World::default(), &model, drafts_only()).build().unwrap().session();
    for (answer, guesses) in [("One.", vec![false]), ("Two.", vec![])] {
        session.draft(ASK).unwrap();
        sleep(ms(100)).await;
        let outcome = session.send(ASK).await.unwrap();
        assert_eq!((&*outcome.text, taken(&outcome)), (answer, guesses));
    }
    assert_eq!(spare.request_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_asks_twice_does_not_get_the_first_reply_for_the_second_request() {
    let asks_twice = layer_fn(|inner: RequestService| {
        service_fn(move |mut call: ModelCall| {
            let inner = inner.clone();
            async move {
                drop(inner.clone().oneshot(call.clone()).await?);
                call.request.system = Some("Second.".into());
                inner.oneshot(call).await
            }
        })
    });
    let sim = Sim::from_fn(|asked| Turn::new().text(format!("System: {}", asked.system())));
    let agent = agent(&World::default(), &sim, drafts_only()).request_layer(asks_twice);
    let session = agent.build().unwrap().session();
    session.draft(ASK).unwrap();
    sleep(ms(100)).await;
    assert_eq!(sim.request_count(), 1);
    assert_eq!(session.send(ASK).await.unwrap().text, "System: Second.");
}
