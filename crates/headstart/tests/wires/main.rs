//! The wires, through the public API and over loopback.
#![cfg(feature = "http")]

mod anthropic;
mod anthropic_http;
mod anthropic_models;
mod anthropic_recordings;
mod anthropic_requests;
mod anthropic_streams;
mod continuation;
mod framing;
mod gateways;
mod hermes;
mod hermes_requests;
mod layered;
mod network;
mod openai;
mod openai_recordings;
mod openai_requests;
mod responses;
mod responses_recordings;
mod responses_requests;
mod responses_websocket;
mod sse;
mod support;
mod transport;
