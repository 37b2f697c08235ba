//! Errors as HTTP replies.

use axum::Json;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use staffa_common::{Error, ErrorKind};

/// Lets a handler use `?`.
pub(crate) struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        failure_with(status_of(self.0.kind), &self.0)
    }
}

pub(crate) fn error_json(error: &Error) -> Value {
    json!({"error": error.message, "kind": error.kind})
}

pub(crate) fn failure_with(status: StatusCode, error: &Error) -> Response {
    json_reply(status, error_json(error))
}

pub(crate) fn json_reply(status: StatusCode, body: Value) -> Response {
    let mut response = (status, Json(body)).into_response();
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Staffa\""));
    }
    response
}

fn status_of(kind: ErrorKind) -> StatusCode {
    use ErrorKind::*;
    match kind {
        AccessDenied => StatusCode::UNAUTHORIZED,
        UnknownDatabase | UnknownTable => StatusCode::NOT_FOUND,
        DatabaseExists | TableExists | LabelExists | Conflict => StatusCode::CONFLICT,
        OutOfMemory | Unavailable | Cancelled => StatusCode::SERVICE_UNAVAILABLE,
        Timeout => StatusCode::GATEWAY_TIMEOUT,
        OutcomeUnknown | Corrupt | Io | Internal | WouldBlock | UnusableView => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    }
}
