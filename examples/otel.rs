//! Exports one scripted run's spans over OTLP: `cargo run --example otel`.
//!
//! They go to `OTEL_EXPORTER_OTLP_ENDPOINT`, or else to a collector on `localhost:4318`.

use headstart::{Agent, BoxError, tool};
use headstart_sim::{Sim, Turn};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use serde_json::json;
use tracing_subscriber::{filter::LevelFilter, prelude::*};

/// Current weather for one city.
#[tool(pure)]
async fn weather(city: String) -> String {
    format!("18 °C and clear in {city}")
}

fn main() -> Result<(), BoxError> {
    // The exporter blocks in a thread of its own, so set it up and flush it outside the runtime.
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(SpanExporter::builder().with_http().build()?)
        .with_resource(Resource::builder().with_service_name("weather").build())
        .build();
    let spans = tracing_opentelemetry::layer().with_tracer(provider.tracer("headstart"));
    tracing_subscriber::registry().with(spans.with_filter(LevelFilter::INFO)).init();

    let answered = ask();
    provider.shutdown()?;
    answered
}

#[tokio::main]
async fn ask() -> Result<(), BoxError> {
    let model =
        Sim::new([Turn::new().call("weather", json!({"city": "Osaka"})), "It is 18 °C.".into()]);
    let agent = Agent::builder(model).name("forecaster").tool(weather()).build()?;
    println!("{}", agent.query("How warm is Osaka?").await?.text);
    Ok(())
}
