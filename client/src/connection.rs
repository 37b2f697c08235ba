//! Requests to a server's HTTP API.

use std::io::Read;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use staffa_common::{Error, ErrorKind, Result};
use staffa_load::cells::show;
use ureq::http::{Method, Request};
use ureq::{Agent, AsSendBody, BodyReader};

const MAX_ERROR_BYTES: u64 = 1 << 20;

pub struct Connection {
    agent: Agent,
    url: String,
    authorization: String,
}

/// An error as the server sends it.
#[derive(Deserialize)]
pub(crate) struct Refusal {
    error: String,
    kind: ErrorKind,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.kind, refusal.error)
    }
}

impl Connection {
    /// Connects at the first request.
    pub fn new(url: &str, user: &str, password: &str) -> Self {
        // A proxy named in the environment would see the password, and could not reach loopback.
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        let scheme = if url.contains("://") { "" } else { "http://" };
        Self {
            agent: config.timeout_connect(Some(Duration::from_secs(10))).build().into(),
            url: format!("{scheme}{}", url.trim_end_matches('/')),
            authorization: format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
        }
    }

    /// Gives the body of a reply whose status is 200.
    pub(crate) fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, String)],
        body: impl AsSendBody,
    ) -> Result<BodyReader<'static>> {
        if !self.url.starts_with("http://") {
            return Err(Error::unsupported("a URL that does not start with http://"));
        }
        let mut request = Request::builder().method(method).uri(format!("{}/api/{path}", self.url));
        for (name, value) in headers {
            request = request.header(*name, value.as_bytes());
        }
        let request = request.header("Authorization", &self.authorization).body(body);
        let request =
            request.map_err(|error| Error::invalid(format!("cannot make a request to {}: {error}", self.url)))?;
        let response = self.agent.run(request).map_err(|error| match error.into_io().downcast::<Error>() {
            Ok(while_reading_the_body) => while_reading_the_body,
            Err(error) => self.unreachable(error),
        })?;
        let (status, body) = (response.status(), response.into_body().into_reader());
        if status == 200 {
            return Ok(body);
        }
        let mut text = Vec::new();
        body.take(MAX_ERROR_BYTES).read_to_end(&mut text).map_err(|error| self.unreachable(error))?;
        Err(match serde_json::from_slice::<Refusal>(&text) {
            Ok(refusal) => refusal.into(),
            Err(_) => self.unreachable(format!("it answered {status} with {}", show(&text))),
        })
    }

    pub(crate) fn send_for_json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, String)],
        body: impl AsSendBody,
    ) -> Result<T> {
        let reply = std::io::BufReader::new(self.send(method, path, headers, body)?);
        serde_json::from_reader(reply).map_err(|error| self.unreachable(error))
    }

    pub(crate) fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Unavailable, format!("no answer from a Staffa server at {}: {cause}", self.url))
    }
}

/// A name as one segment of a URL's path.
pub(crate) fn in_path(name: &str) -> String {
    let encode = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    name.bytes().map(encode).collect()
}

/// A name as SQL and the `columns` header take it.
pub(crate) fn in_backticks(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
