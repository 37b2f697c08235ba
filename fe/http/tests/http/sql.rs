//! `POST /api/sql`.

use std::io::{Read, Write};

use serde_json::json as literal;
use staffa_client::{Connection, QueryResult};
use staffa_common::ErrorKind;

use crate::script::MANY_ROWS;
use crate::{PASSWORD, Server, json};

fn post(server: &Server, body: serde_json::Value) -> (u16, String) {
    server.send("POST /api/sql", &[], body.to_string())
}

#[test]
fn values_are_exact_json() {
    let server = Server::start();
    let (status, body) = post(&server, literal!({"query": "types"}));
    let row = r#"[170141183460469231731687303715884105727,-0.10,"inf","a\n\"é","/w==","1970-01-01",null]"#;
    assert_eq!((status, body.lines().nth(1)), (200, Some(row)));
    assert_eq!(json((status, body))["columns"][1], literal!({"name": "c\"", "type": "DECIMAL(38,2)"}));
    assert_eq!(json(post(&server, literal!({"query": "none"})))["rows"], literal!([]));
    assert_eq!(json(post(&server, literal!({"query": "done"}))), literal!({"affected_rows": 2, "info": "fine"}));
    assert_eq!(post(&server, literal!({"query": "done;done", "multiple": true})).1.lines().count(), 2);
}

#[test]
fn an_error_has_a_status_and_a_message() {
    let server = Server::start();
    let cases = [
        (literal!({"query": "early"}), 400, "too large"),
        (literal!({"query": "done;oops", "multiple": true}), 400, "statement 2: unknown word"),
        (literal!({"query": "done", "database": "gone"}), 404, "Unknown database 'gone'"),
        (literal!({"sql": "done"}), 400, "unknown field `sql`"),
    ];
    for (request, status, message) in cases {
        let reply = post(&server, request);
        assert!(reply.0 == status && json(reply.clone())["error"].as_str().unwrap().contains(message), "{reply:?}");
    }
}

#[test]
fn a_late_failure_never_looks_like_success() {
    let server = Server::start();
    let body = r#"{"query":"late"}"#;
    let mut stream = server.open("POST /api/sql", &[&format!("Content-Length: {}", body.len())]);
    stream.write_all(body.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(
        reply.contains("\n{\"error\":\"too large\"") && !reply.contains("\n]}") && !reply.ends_with("\r\n0\r\n\r\n")
    );
}

#[test]
fn the_client_reads_every_kind_of_reply() {
    let server = Server::start();
    let connection = Connection::new(&server.address.to_string(), "root", PASSWORD);
    assert!(matches!(connection.query("many").unwrap(), QueryResult::Rows { rows, .. } if rows.len() == MANY_ROWS));
    assert!(
        connection.query("types").unwrap().to_string().contains("| 170141183460469231731687303715884105727 | -0.10 |")
    );
    assert_eq!(connection.query("done").unwrap().to_string(), "OK, 2 rows affected");
    for word in ["early", "late"] {
        assert_eq!(connection.query(word).unwrap_err().kind, ErrorKind::Overflow);
    }
}

#[test]
fn a_write_that_commits_in_spite_of_a_kill_says_so() {
    let server = Server::start();
    assert_eq!(json(post(&server, literal!({"query": "killed_in_commit"})))["affected_rows"], 1);
    let reply = json(post(&server, literal!({"query": "killed_in_commit;done", "multiple": true})));
    assert_eq!(reply["error"], "statement 2: the connection was killed");
}
