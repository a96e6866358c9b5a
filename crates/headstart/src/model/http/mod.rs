//! What every wire over HTTP shares: the endpoint, request bodies, failures and the reply's stream.
//!
//! A wire encodes a [`Body`] with [`Object`], and hands it to [`Endpoint::stream`] with a [`Decoder`].

mod body;
mod content;
mod decode;
mod endpoint;
mod failure;
mod object;
mod options;
mod stream;

#[cfg(fuzzing)]
pub(crate) use self::decode::replay;
pub(crate) use self::{
    body::Body,
    content::{left_out, legal_name},
    decode::{Decoder, Events},
    endpoint::{Auth, Endpoint},
    failure::{malformed, reported},
    object::{Object, push_json},
    options::{Options, Secret, env},
};
