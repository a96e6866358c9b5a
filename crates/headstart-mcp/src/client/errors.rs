//! Converts rmcp's errors into errors that name the cause.

use std::{error::Error as StdError, io};

use headstart::{Error, ErrorKind};
use headstart_model::internal::root_cause;
use reqwest::Url;
use rmcp::{
    ErrorData, ServiceError,
    model::ErrorCode,
    service::ClientInitializeError,
    transport::{DynamicTransportError, streamable_http_client::StreamableHttpError},
};

use crate::util::one_line;

pub(super) type HttpError = StreamableHttpError<reqwest::Error>;

/// The server does nothing until the user has been to the pages that the error lists.
const VISIT_REQUIRED: ErrorCode = ErrorCode(-32042);
const MAX_PAGES_TO_VISIT: usize = 4;
const MAX_URL_BYTES: usize = 4096;

pub(super) fn connection_closed() -> Error {
    Error::new(ErrorKind::Connection, "it closed the connection")
}

pub(super) fn session_expired() -> Error {
    Error::new(ErrorKind::Connection, "it has ended the session")
}

pub(super) fn from_handshake(error: ClientInitializeError) -> Error {
    match error {
        ClientInitializeError::ConnectionClosed(_) => connection_closed(),
        ClientInitializeError::TransportError { error, .. } => from_transport(&error),
        ClientInitializeError::JsonRpcError(error) => from_server(&error),
        other => one_line_error(ErrorKind::Protocol, &format!("the handshake failed: {other}")),
    }
}

pub(super) fn from_request(error: &ServiceError) -> Error {
    match error {
        ServiceError::TransportClosed => connection_closed(),
        ServiceError::TransportSend(error) => from_transport(error),
        ServiceError::McpError(error) => from_server(error),
        ServiceError::ResponseTooLarge { max_line_length } => too_large(*max_line_length),
        other => one_line_error(ErrorKind::Protocol, &other.to_string()),
    }
}

/// Whether the server is known to have turned the request down, or not to have got it.
pub(super) fn is_refusal(error: &ServiceError) -> bool {
    match error {
        // Any other code can come part-way, or from a gateway that has given up waiting. rmcp
        // drops the HTTP status that would tell.
        ServiceError::McpError(error) => [
            ErrorCode::PARSE_ERROR,
            ErrorCode::INVALID_REQUEST,
            ErrorCode::METHOD_NOT_FOUND,
            ErrorCode::INVALID_PARAMS,
            ErrorCode::HEADER_MISMATCH,
            ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY,
            ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
            VISIT_REQUIRED,
        ]
        .contains(&error.code),
        _ => match http_error(error) {
            Some(HttpError::SessionExpired) => true,
            _ if is_unauthorized(error) => true,
            Some(HttpError::AuthRequired(_) | HttpError::InsufficientScope(_)) => true,
            Some(HttpError::Client(error)) => error.is_connect(),
            // A gateway says 408 or 499 when it has given up waiting.
            other => matches!(other.and_then(status), Some(400..=407 | 409..=498)),
        },
    }
}

/// Whether no connection to an HTTP server could be made.
pub(super) fn is_unreachable(error: &ServiceError) -> bool {
    matches!(http_error(error), Some(HttpError::Client(error)) if error.is_connect())
}

pub(super) fn is_session_expired(error: &ServiceError) -> bool {
    matches!(http_error(error), Some(HttpError::SessionExpired))
}

pub(super) fn is_unknown_method(error: &ServiceError) -> bool {
    matches!(error, ServiceError::McpError(error) if error.code == ErrorCode::METHOD_NOT_FOUND)
}

/// Says that a request was turned away, or not sent, for want of a token. `cause` passes through
/// rmcp as it is.
pub(super) fn unauthorized(cause: Error) -> HttpError {
    HttpError::Io(io::Error::other(cause))
}

pub(super) fn is_unauthorized(error: &ServiceError) -> bool {
    http_error(error).and_then(cause_of_unauthorized).is_some()
}

fn cause_of_unauthorized(error: &HttpError) -> Option<&Error> {
    let HttpError::Io(error) = error else { return None };
    error.get_ref()?.downcast_ref()
}

fn http_error(error: &ServiceError) -> Option<&HttpError> {
    match error {
        ServiceError::TransportSend(error) => error.error.downcast_ref(),
        _ => None,
    }
}

pub(super) fn status(error: &HttpError) -> Option<u16> {
    match error {
        HttpError::HttpStatus(failure) => Some(failure.status),
        // rmcp has most statuses only in its text.
        HttpError::UnexpectedServerResponse(text) => {
            text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
        }
        _ => None,
    }
}

fn from_server(error: &ErrorData) -> Error {
    let mut text = one_line(&format!("{} (error {})", error.message, error.code.0));
    if error.code != VISIT_REQUIRED {
        return Error::new(ErrorKind::Server, text);
    }
    let pages = error.data.as_ref().and_then(|data| data["elicitations"].as_array());
    for page in pages.into_iter().flatten().take(MAX_PAGES_TO_VISIT) {
        let Some(url) = page["url"].as_str().and_then(|url| Url::parse(url).ok()) else { continue };
        if matches!(url.scheme(), "http" | "https") && url.as_str().len() <= MAX_URL_BYTES {
            let why = one_line(page["message"].as_str().unwrap_or_default());
            text += format!("\nThe user must first open {url} {why}").trim_end();
        }
    }
    Error::new(ErrorKind::Auth, text)
}

fn from_transport(error: &DynamicTransportError) -> Error {
    let Some(http) = error.error.downcast_ref::<HttpError>() else {
        return one_line_error(
            ErrorKind::Connection,
            &format!("the connection failed: {}", error.error),
        );
    };
    if let Some(cause) = cause_of_unauthorized(http) {
        return cause.clone();
    }
    let refused = || {
        one_line_error(
            ErrorKind::Auth,
            "it refused the credentials; check the Authorization header",
        )
    };
    let error = match http {
        HttpError::AuthRequired(_) | HttpError::InsufficientScope(_) => refused(),
        _ if matches!(status(http), Some(401 | 403)) => refused(),
        HttpError::HttpStatus(failure) => {
            let kind =
                if failure.status == 429 { ErrorKind::RateLimited } else { ErrorKind::Server };
            one_line_error(kind, &format!("it answered HTTP {}", failure.status))
        }
        HttpError::SessionExpired => session_expired(),
        HttpError::ResponseBodyTooLarge { max_size } => too_large(*max_size),
        HttpError::ReservedHeaderConflict(_) => {
            one_line_error(ErrorKind::Config, &http.to_string())
        }
        HttpError::UnexpectedServerResponse(_) | HttpError::UnexpectedContentType(_) => {
            one_line_error(ErrorKind::Protocol, &http.to_string())
        }
        HttpError::Client(error) => connection_failed(error),
        other => connection_failed(other),
    };
    match status(http) {
        Some(status) => error.with_status(status),
        None => error,
    }
}

fn connection_failed(error: &(dyn StdError + 'static)) -> Error {
    one_line_error(ErrorKind::Connection, &format!("the connection failed: {}", root_cause(error)))
}

fn too_large(limit: usize) -> Error {
    one_line_error(ErrorKind::Limit, &format!("its answer is larger than {limit} bytes"))
}

fn one_line_error(kind: ErrorKind, text: &str) -> Error {
    Error::new(kind, one_line(text))
}
