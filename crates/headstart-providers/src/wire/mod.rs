//! What every wire over HTTP shares: the endpoint, request bodies, failures and the reply's stream.
//!
//! A wire encodes a [`Body`] with [`Object`], and hands it to [`Endpoint::stream`] with a [`Decoder`].

mod arguments;
mod call_ids;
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
mod stop_reason;
mod stream;
mod think_tags;

#[cfg(fuzzing)]
pub(crate) use self::decode::replay;
#[cfg(feature = "websocket")]
pub(crate) use self::endpoint::redact;
pub(crate) use self::{
    arguments::{Arguments, arguments_text, pass_input},
    call_ids::{needs_keeping, with_server_ids},
    content::{left_out, legal_name},
    decode::{Decoder, Events},
    endpoint::{Auth, Endpoint},
    environment::{Provider, env},
    failure::{malformed, reported},
    object::{Object, push_json},
    options::{Adapter, Options, config, shared_setters},
    outcome::{explained, missing_call},
    stop_reason::{promises_a_call, stop_reason},
    think_tags::{THINK, THINK_END, split_think_tags},
};
pub(crate) use super::transport::{RequestBody as Body, Secret};
