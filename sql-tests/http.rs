//! Requests as a connector sends them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::node::Ports;

/// `request` is a method and a path. A redirect is followed with the same headers and body.
pub fn call(ports: Ports, request: &str, headers: &[&str], body: &str) -> Value {
    let (method, path) = request.split_once(' ').unwrap();
    let agent = ureq::Agent::config_builder().max_redirects(0).proxy(None).build().new_agent();
    let mut address = format!("http://127.0.0.1:{}{path}", ports.http);
    loop {
        let login = format!("Basic {}", BASE64_STANDARD.encode("root:"));
        let request = ureq::http::Request::builder().method(method).uri(&address).header("Authorization", login);
        let request = headers
            .iter()
            .filter_map(|header| header.split_once(": "))
            .fold(request, |all, (name, value)| all.header(name, value));
        let mut reply = agent.run(request.body(body).unwrap()).unwrap();
        match reply.headers().get("location") {
            Some(next) => address = next.to_str().unwrap().to_owned(),
            None => return serde_json::from_str(&reply.body_mut().read_to_string().unwrap()).unwrap(),
        }
    }
}

/// A Stream Load into `test.t`.
pub fn load(ports: Ports, headers: &[&str], body: &str) -> Value {
    call(ports, "PUT /api/test/t/_stream_load", headers, body)
}

#[track_caller]
pub fn assert_status(reply: &Value, status: &str, words: &str) {
    let (own, message) = if reply["status"].is_null() {
        (&reply["Status"], &reply["Message"])
    } else {
        (&reply["status"], &reply["msg"])
    };
    assert!(own == status && message.as_str().unwrap().contains(words), "{reply}");
}
