//! Stands in for the module `oauth` when its feature is off, so that the client has one form.

use std::future::Ready;

use headstart::Error;

use crate::client::Challenge;

pub(crate) enum Authorizer {}

impl Authorizer {
    pub(crate) async fn token(&self) -> Option<String> {
        match *self {}
    }

    pub(crate) async fn renew(&self, _: &Challenge) -> Result<Option<String>, Error> {
        match *self {}
    }

    pub(crate) fn needs_sign_in(&self, _: Challenge) -> Error {
        match *self {}
    }
}

pub(crate) fn sign_in(_: &Error) -> Option<Ready<Result<(), Error>>> {
    None
}
