//! Who may ask: a user with a password, and not a page from another site.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use staffa_common::{Error, ErrorKind, Result};

use crate::Services;
use crate::reply::failure_with;

/// The user whose Basic credentials the request carries.
pub(crate) async fn authenticate(services: &Services, headers: &HeaderMap) -> Result<String> {
    let denied = |message: String| Error::new(ErrorKind::AccessDenied, message);
    let (user, password) = credentials(headers)
        .ok_or_else(|| denied("Access denied: send a user and password with Basic authentication".to_owned()))?;
    match services.sessions.password_of(&user).await? {
        Some(hash) if hash.matches(&password) => Ok(user),
        _ => Err(denied(format!("Access denied for user '{user}'"))),
    }
}

fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("Basic"))?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    Some((String::from_utf8(pair[..colon].to_vec()).ok()?, pair[colon + 1..].to_vec()))
}

/// A page from another site shows in `Origin`. One whose name was pointed at this machine shows in `Host`.
pub(crate) async fn check_site(State(allowed_hosts): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    match refuse_site(request.headers(), &allowed_hosts) {
        Some(refusal) => failure_with(StatusCode::FORBIDDEN, &Error::new(ErrorKind::AccessDenied, refusal)),
        None => next.run(request).await,
    }
}

fn refuse_site(headers: &HeaderMap, allowed_hosts: &[String]) -> Option<String> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let host = text(HOST);
    if let Some(host) = host.as_ref().filter(|host| !is_allowed(host, allowed_hosts)) {
        return Some(format!("the host name '{host}' is not allowed; list it in --allowed-hosts"));
    }
    let origin = text(ORIGIN)?;
    let is_own = origin.split_once("://").zip(host).is_some_and(|((_, site), host)| site.eq_ignore_ascii_case(&host));
    (!is_own).then(|| format!("requests from pages of '{origin}' are not allowed"))
}

fn is_allowed(host: &str, allowed: &[String]) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host();
    // An address cannot be pointed at another machine, as a name can.
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || allowed.iter().map(String::as_str).chain(["localhost"]).any(|allowed| allowed.eq_ignore_ascii_case(name))
}
