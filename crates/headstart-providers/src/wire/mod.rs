//! What every wire over HTTP shares: the endpoint, request bodies, failures and the reply's stream.
//!
//! A wire encodes a [`Body`] with [`Object`], and hands it to [`Endpoint::stream`] with a [`Decoder`].

mod content;
pub(crate) mod continuation;
mod decode;
mod endpoint;
mod environment;
mod error_body;
mod failure;
mod leftovers;
mod object;
mod options;
mod outcome;
mod stream;

#[cfg(fuzzing)]
pub(crate) use self::decode::replay;
#[cfg(feature = "websocket")]
pub(crate) use self::endpoint::redact;
pub(crate) use self::{
    content::{left_out, legal_name},
    decode::{Decoder, Events},
    endpoint::{Auth, Endpoint},
    environment::{Provider, env},
    failure::{malformed, reported},
    object::{Object, push_json},
    options::{Options, config, shared_setters},
    outcome::{explained, missing_call},
};
pub(crate) use super::transport::{RequestBody as Body, Secret};
