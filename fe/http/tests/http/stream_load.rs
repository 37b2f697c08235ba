//! Stream Load's headers, replies and broken connections.

use std::io::Write;
use std::net::{Shutdown, TcpStream};

use serde_json::Value;

use crate::{Server, json, read_reply};

const LOAD: &str = "PUT /api/db/t/_stream_load";

impl Server {
    fn load(&self, headers: &[&str], body: impl AsRef<[u8]>) -> Value {
        let reply = self.send(LOAD, headers, body);
        assert_eq!(reply.0, 200);
        json(reply)
    }

    fn state(&self, label: &str) -> Value {
        json(self.send(&format!("GET /api/db/get_load_state?label={label}"), &[], ""))["state"].clone()
    }

    /// A load that has begun and has sent one row of its body.
    fn open_load(&self, label: &str, framing: &str, start: &str) -> TcpStream {
        let mut stream = self.open(LOAD, &[&format!("label: {label}"), framing, "Expect: 100-continue"]);
        assert_eq!(read_reply(&stream).0, 100);
        stream.write_all(start.as_bytes()).unwrap();
        stream
    }
}

#[test]
fn both_dialects_spell_the_same_options() {
    let server = Server::start();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(b"1\ta\n2\tb").unwrap();
    let gzip = gzip.finish().unwrap();
    let cases: [(&[&str], &[u8]); 11] = [
        (&["column_separator: \\x01", "row_delimiter: \\x0D0A", "skip_header: 1"], b"x\r\n1\x01a\r\n2\x01b"),
        (&["column_separator: \\t", "line_delimiter: \\x7C\\x7C", "skip_lines: 1"], b"x||1\ta||2\tb"),
        (&["format: CSV_with_names", "column_separator: ,"], b"name,id\na,1\nb,2"),
        (&["column_separator: ,", "enclose: none"], b"1,\"\n2,b"),
        (&["enclose: '", "escape: \\", "trim_space: true"], b"1\t 'a\\'\t' \n2\tb"),
        (&["columns: `name` , skipped,`a``=,b`, ID", "null_value: NA"], b"a\tx\tx\t1\nb\tx\tx\tNA"),
        (&["format: json", "strip_outer_array: true", "read_json_by_line: true"], b"[{\"id\":1},\n{\"id\":2}]"),
        (&["compress_type: gz", "Content-Encoding: gzip"], &gzip),
        (&["format: gzip"], &gzip),
        (&["two_phase_commit: false", "merge_type: APPEND", "load_mem_limit: 1", "anything: else"], b"1\ta\n2\tb"),
        (
            &["group_commit: async_mode", "enable_merge_commit: true", "partitions: t", "timezone: Asia/Tokyo"],
            b"1\ta\n2\tb",
        ),
    ];
    for (headers, body) in cases {
        let reply = server.load(headers, body);
        assert_eq!(
            (&reply["Message"], &reply["NumberLoadedRows"], &reply["LoadBytes"]),
            (&"OK".into(), &2.into(), &body.len().into()),
            "{headers:?}"
        );
    }
    let probe = server.load(&["compress_type: gz"], "");
    assert!(probe["Status"] == "Success" && probe["TxnId"].as_i64() > Some(0), "{probe}");
}

#[test]
fn headers_that_cannot_be_honoured_are_refused_by_name() {
    let server = Server::start();
    let cases = [
        ("negative: true", "the header negative is not supported"),
        ("merge_type: DELETE_ALL", "APPEND or DELETE"),
        ("jsonpaths: [\"$.a\"]", "need the format json"),
        ("merge_condition: name", "Only primary key table"),
        ("unique_key_update_mode: UPDATE_FLEXIBLE_COLUMNS", "UPSERT or UPDATE_FIXED_COLUMNS"),
        ("columns: id, `a=b` = f(id, '),'), name", r#"name: "a=b", expression: " f(id, '),')" }]"#),
        ("partitions: a = 1", "an expression in the header partitions"),
        ("columns: id, name, `__DORIS_SEQUENCE_COL__`", "COL__ is not supported"),
        ("columns: id,,name", "names separated by commas"),
        ("format: orc", "the format 'orc' is not supported"),
        ("compression: lzo", "the compression 'lzo' is not supported"),
        ("max_filter_ratio: NaN", "a number from 0 to 1"),
        ("strict_mode: perhaps", "true or false"),
        ("column_separator: \\x1", "pairs of hex digits"),
        ("timezone: Mars", "unknown time zone"),
        ("partitions: gone", "Unknown partition 'gone'"),
        ("label: a b", "label"),
    ];
    for (header, message) in cases {
        let reply = server.load(&[header], "1\ta");
        assert!(reply["Status"] == "Fail" && reply["Message"].as_str().unwrap().contains(message), "{header}: {reply}");
        assert!(reply["TxnId"].is_i64() && reply["Label"].is_string());
    }
}

#[test]
fn bad_rows_fail_a_load_unless_it_opts_out() {
    let server = Server::start();
    let counts = |headers: &[&str]| {
        let reply = server.load(headers, "1\ta\nx\tb\n3\tc\n4\td");
        ["NumberLoadedRows", "NumberFilteredRows", "NumberNulledRows"].map(|name| reply[name].as_u64().unwrap())
    };
    assert_eq!(counts(&[]), [0, 1, 0]);
    assert_eq!(counts(&["max_filter_ratio: 0.24"]), [0, 1, 0]);
    assert_eq!(counts(&["max_filter_ratio: 0.25"]), [3, 1, 0]);
    assert_eq!(counts(&["strict_mode: false"]), [4, 0, 1]);
    assert_eq!(
        server.load(&[], "x\tb")["Message"],
        "too many filtered rows: line 1, column `id`: value 'x' is not a valid INT"
    );
}

#[test]
fn a_client_that_is_still_sending_gets_its_reply() {
    let server = Server::start();
    let body = format!("x\ta\n{}", "1\t12345678\n".repeat(4 << 20));
    assert_eq!(server.load(&[], &body)["FirstErrorMsg"], "line 1, column `id`: value 'x' is not a valid INT");
    assert_eq!(server.load(&["format: orc"], &body)["Status"], "Fail");
    assert_eq!(server.send(LOAD, &["Authorization: none"], &body).0, 401);
}

#[test]
fn a_body_cut_short_never_commits_and_frees_its_label() {
    let server = Server::start();
    for (framing, start) in [("Content-Length: 100", "1\ta\n"), ("Transfer-Encoding: chunked", "4\r\n1\ta\n\r\n")] {
        let stream = server.open_load("cut", framing, start);
        assert_eq!(server.state("cut"), "PREPARE");
        assert_eq!(server.load(&["label: cut"], "1\ta")["ExistingJobStatus"], "RUNNING");
        stream.shutdown(Shutdown::Write).unwrap();
        while server.state("cut") == "PREPARE" {}
        assert_eq!(server.state("cut"), "UNKNOWN");
    }
    let first = server.load(&["label: cut"], "1\ta");
    let message = format!("Label [cut] has already been used, relate to txn [{}], status [VISIBLE].", first["TxnId"]);
    assert_eq!(
        (server.load(&["label: cut"], "1\ta")["Message"].clone(), server.state("cut")),
        (message.into(), "VISIBLE".into())
    );
}

#[test]
fn a_silent_client_meets_its_timeout() {
    let server = Server::start();
    let stream = server.open(LOAD, &["label: slow", "timeout: 1", "Content-Length: 100"]);
    assert_eq!(json(read_reply(&stream))["Message"], "the load passed its timeout of 1 s");
    assert_eq!(server.state("slow"), "UNKNOWN");
}
