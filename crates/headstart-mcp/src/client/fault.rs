//! rmcp's errors, as ones that name the cause and never show a URL, which can hold a key.

use std::{error::Error as StdError, iter};

use headstart::{Error, ErrorKind};
use rmcp::{
    ErrorData, ServiceError,
    model::ErrorCode,
    service::ClientInitializeError,
    transport::{DynamicTransportError, streamable_http_client::StreamableHttpError},
};

use crate::util::one_line;

type HttpError = StreamableHttpError<reqwest::Error>;

pub(super) fn hung_up() -> Error {
    Error::new(ErrorKind::Connection, "it closed the connection")
}

pub(super) fn of_handshake(error: ClientInitializeError) -> Error {
    match error {
        ClientInitializeError::ConnectionClosed(_) => hung_up(),
        ClientInitializeError::TransportError { error, .. } => of_transport(&error),
        ClientInitializeError::JsonRpcError(error) => of_server(&error),
        other => fault(ErrorKind::Protocol, &format!("the handshake failed: {other}")),
    }
}

pub(super) fn of_request(error: &ServiceError) -> Error {
    match error {
        ServiceError::TransportClosed => hung_up(),
        ServiceError::TransportSend(error) => of_transport(error),
        ServiceError::McpError(error) => of_server(error),
        ServiceError::ResponseTooLarge { max_line_length } => too_large(*max_line_length),
        other => fault(ErrorKind::Protocol, &other.to_string()),
    }
}

/// Whether the server is known to have turned the request down, or not to have got it.
pub(super) fn is_refusal(error: &ServiceError) -> bool {
    match error {
        // An internal error can come part-way, and is how rmcp reports an answer that was lost.
        ServiceError::McpError(error) => error.code != ErrorCode::INTERNAL_ERROR,
        ServiceError::TransportSend(error) => match error.error.downcast_ref::<HttpError>() {
            Some(HttpError::AuthRequired(_) | HttpError::InsufficientScope(_)) => true,
            Some(HttpError::HttpStatus(failure)) => failure.status == 429,
            _ => false,
        },
        _ => false,
    }
}

fn of_server(error: &ErrorData) -> Error {
    fault(ErrorKind::Server, &format!("{} (error {})", error.message, error.code.0))
}

fn of_transport(error: &DynamicTransportError) -> Error {
    let Some(http) = error.error.downcast_ref::<HttpError>() else {
        return fault(ErrorKind::Connection, &format!("the connection failed: {}", error.error));
    };
    match http {
        HttpError::AuthRequired(_) | HttpError::InsufficientScope(_) => {
            fault(ErrorKind::Auth, "it refused the credentials; check the Authorization header")
        }
        HttpError::HttpStatus(failure) => {
            let kind =
                if failure.status == 429 { ErrorKind::RateLimited } else { ErrorKind::Server };
            fault(kind, &format!("it answered HTTP {}", failure.status)).with_status(failure.status)
        }
        HttpError::ResponseBodyTooLarge { max_size } => too_large(*max_size),
        HttpError::ReservedHeaderConflict(_) => fault(ErrorKind::Config, &http.to_string()),
        HttpError::UnexpectedServerResponse(_) | HttpError::UnexpectedContentType(_) => {
            fault(ErrorKind::Protocol, &http.to_string())
        }
        HttpError::Client(error) => connection_failed(error),
        other => connection_failed(other),
    }
}

/// The innermost error has the cause, and the outer ones have the URL.
fn connection_failed(error: &(dyn StdError + 'static)) -> Error {
    let root = iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    let text = root.to_string();
    let cause = text.split(" for url (").next().unwrap_or_default();
    fault(ErrorKind::Connection, &format!("the connection failed: {cause}"))
}

fn too_large(limit: usize) -> Error {
    fault(ErrorKind::Limit, &format!("its answer is larger than {limit} bytes"))
}

fn fault(kind: ErrorKind, text: &str) -> Error {
    Error::new(kind, one_line(text))
}
