//! Transactions over HTTP, in both dialects, and over MySQL.

use std::io::{Read, Write};
use std::net::TcpStream;

use mysql_async::consts::StatusFlags;
use serde_json::Value;

use crate::client::Client;
use crate::http::{assert_status, call, load};
use crate::node::Ports;
use crate::process::{PATIENCE, wait_for};
use crate::server::{Server, Shape, in_each_shape};

in_each_shape!(
    starrocks_transactions_outlive_restarts,
    doris_loads_commit_in_two_phases,
    statements_commit_together,
    updates_in_transactions_are_not_lost,
    an_insert_from_its_own_table_loses_no_update,
    a_session_tells_what_it_can_still_undo,
    a_cancelled_load_ends_though_its_client_has_stalled,
    a_repeated_insert_stores_what_a_first_one_does,
    small_inserts_share_commits_and_fail_alone
);

fn step(ports: Ports, name: &str, label: &str, more: &[&str], body: &str) -> Value {
    let (method, label) = (if name == "load" { "PUT" } else { "POST" }, format!("label: {label}"));
    call(ports, &format!("{method} /api/transaction/{name}"), &[&["db: test", &label], more].concat(), body)
}

fn state(ports: Ports, label: &str) -> Value {
    call(ports, &format!("GET /api/test/get_load_state?label={label}"), &[], "")["state"].take()
}

fn starrocks_transactions_outlive_restarts(shape: Shape) {
    const ROWS: &str = "SELECT (SELECT sum(n) FROM t), (SELECT sum(n) FROM u)";
    let (mut server, mut client) = Server::with_database(shape);
    client.run(
        "CREATE TABLE t (day DATE, n INT) PARTITION BY date_trunc('day', day); CREATE TABLE u (k INT, n TINYINT SUM)",
    );
    let (first, other) = (server.frontends[0].ports, server.ports);
    assert_status(&call(first, "POST /api/transaction/begin", &[], ""), "FAILED", "db is missing");
    for label in ["kept", "undone", "open"] {
        assert_status(&step(first, "begin", label, &[], ""), "OK", "OK");
        assert_status(&step(other, "load", label, &["table: t"], "2030-01-01\t1\n"), "OK", "OK");
        assert_status(&step(first, "load", label, &["table: t"], "2030-01-02\t20\n2030-01-03\t300\n"), "OK", "OK");
        assert_status(&step(other, "load", label, &["table: u"], "1\t5\n"), "OK", "OK");
    }
    assert_eq!(step(other, "begin", "open", &[], "")["ExistingJobStatus"], "RUNNING");
    assert_eq!(step(other, "prepare", "kept", &[], "")["NumberLoadedRows"], 4);
    assert_status(&step(first, "prepare", "undone", &[], ""), "OK", "OK");
    assert_status(&step(first, "load", "kept", &["table: u"], "1\t5\n"), "FAILED", "is prepared");
    assert_status(&load(other, &["label: kept"], "2030-01-01\t1"), "Label Already Exists", "PRECOMMITTED");
    client.run("TRUNCATE TABLE t; ALTER TABLE t DROP PARTITION p20300103; ALTER TABLE t ADD COLUMN later INT; ALTER TABLE u COMPACT");
    assert_eq!(client.lines(ROWS), ["NULL NULL"]);

    server.restart();
    let (first, other, mut client) = (server.frontends[0].ports, server.ports, server.ports.client_in("test"));
    assert_eq!(["kept", "undone", "open"].map(|label| state(other, label)), ["PREPARED", "PREPARED", "UNKNOWN"]);
    assert_status(&step(first, "commit", "open", &[], ""), "TXN_NOT_EXISTS", "never began");
    for ports in [other, first] {
        assert_status(&step(ports, "commit", "kept", &[], ""), "OK", "OK");
        assert_status(&step(ports, "rollback", "undone", &[], ""), "OK", "OK");
    }
    assert_status(&step(first, "rollback", "kept", &[], ""), "FAILED", "has committed");
    assert_eq!(step(first, "begin", "kept", &[], "")["ExistingJobStatus"], "FINISHED");
    assert_eq!(client.lines(ROWS), ["21 5"]);

    // A bad row ends the transaction, and its label is free again.
    assert_status(&step(first, "begin", "undone", &[], ""), "OK", "OK");
    assert_status(&step(first, "load", "undone", &["table: u"], "1\t1\n"), "OK", "OK");
    assert_status(&step(first, "load", "undone", &["table: u"], "x\t1\n"), "FAILED", "too many filtered rows");
    assert_status(&step(first, "commit", "undone", &[], ""), "TXN_NOT_EXISTS", "rolled back");

    // A sum that has come to overflow since the prepare spoils no shard.
    step(first, "begin", "large", &[], "");
    step(first, "load", "large", &["table: u"], "1\t100\n");
    assert_status(&step(first, "prepare", "large", &[], ""), "OK", "OK");
    client.run("INSERT INTO u VALUES (1, 50)");
    assert_status(&step(other, "commit", "large", &[], ""), "FAILED", "out of range");
    assert_eq!(client.lines(ROWS), ["21 55"]);

    step(first, "begin", "late", &[], "");
    assert_status(&step(first, "prepare", "late", &["prepared_timeout: 1"], ""), "OK", "OK");
    step(first, "begin", "idle", &["idle_transaction_timeout: 1"], "");
    wait_for("both to expire", || ["late", "idle"].iter().all(|label| state(other, label) == "UNKNOWN").then_some(()));
}

fn doris_loads_commit_in_two_phases(shape: Shape) {
    let (mut server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (id INT NOT NULL, price DECIMAL(9, 2), note STRING) PRIMARY KEY (id)");
    let schema = call(server.ports, "GET /api/test/t/_schema", &[], "")["data"].take();
    assert!(schema["keysType"] == "UNIQUE_KEYS" && schema["properties"][1]["scale"] == 2, "{schema}");
    let nodes = call(server.ports, "GET /api/backends?is_alive=true", &[], "")["data"]["backends"].take();
    assert!(nodes.as_array().unwrap().iter().any(|node| node["http_port"] == server.ports.http), "{nodes}");

    // Too large for the write log.
    let large: String = (0..2000).map(|id| format!("{id}\t1\t{}\n", "x".repeat(700))).collect();
    let [kept, probe] = [("label: kept", &large[..]), ("label: probe", "")].map(|(label, body)| {
        let reply = load(server.frontends[0].ports, &["two_phase_commit: true", label], body);
        assert!(reply["Status"] == "Success" && reply["TwoPhaseCommit"] == "true", "{reply}");
        reply["TxnId"].as_u64().unwrap()
    });
    server.restart();
    let (ports, mut client) = (server.ports, server.ports.client_in("test"));
    let clash = load(ports, &["two_phase_commit: true", "label: kept"], "");
    assert_status(
        &clash,
        "Label Already Exists",
        &format!("Label [kept] has already been used, relate to txn [{kept}]"),
    );
    assert!(clash["ExistingJobStatus"] == "PRECOMMITTED" && clash["TwoPhaseCommit"] == "true", "{clash}");
    assert_eq!(client.lines("SELECT count(*) FROM t"), ["0"]);
    let steps = [
        ("commit", kept, "Success", "commit successfully."),
        ("commit", kept, "Fail", "is already visible, not pre-committed."),
        ("abort", kept, "Fail", "is already visible"),
        ("abort", probe, "Success", "abort successfully."),
        ("abort", probe, "Fail", "is already aborted"),
        ("commit", probe, "Fail", "is already aborted"),
        ("abort", 1 << 50, "Fail", "not found"),
    ];
    for (operation, txn, status, words) in steps {
        let headers: [&str; 2] = [&format!("txn_operation: {operation}"), &format!("txn_id: {txn}")];
        assert_status(
            &call(ports, "PUT /api/test/_stream_load_2pc", &headers, ""),
            status,
            &format!("transaction [{txn}] {words}"),
        );
    }
    assert_status(&load(ports, &["two_phase_commit: true", "label: probe"], "-1\t1\ta"), "Success", "OK");
    let by_label = call(ports, "PUT /api/test/t/_stream_load_2pc", &["txn_operation: commit", "label: probe"], "");
    assert_status(&by_label, "Success", "commit successfully");
    assert_eq!(client.lines("SELECT count(*), sum(price) FROM t"), ["2001 2001.00"]);
}

fn statements_commit_together(shape: Shape) {
    const ROWS: &str = "SELECT (SELECT sum(n) FROM t), (SELECT sum(n) FROM u)";
    let (server, mut client) = Server::with_database(shape);
    let mut other = server.frontends[0].ports.client_in("test");
    client.run("CREATE TABLE t (n INT); CREATE TABLE u (n INT)");
    client.run("BEGIN; INSERT INTO t VALUES (1); INSERT INTO u SELECT 10; INSERT INTO t VALUES (2)");
    assert_eq!(other.lines(ROWS), ["NULL NULL"]);
    assert!(client.try_run(ROWS).unwrap_err().message.contains("open transaction has written"));
    client.run("COMMIT; BEGIN; INSERT INTO t VALUES (100); ROLLBACK");
    assert_eq!(other.lines(ROWS), ["3 10"]);

    for failing in ["INSERT INTO u VALUES ('x')", "DELETE FROM t", "INSERT INTO u SELECT n FROM t"] {
        client.run("BEGIN; INSERT INTO t VALUES (100)");
        client.try_run(failing).unwrap_err();
        assert!(client.try_run("COMMIT").unwrap_err().message.contains("rolled back"), "{failing}");
    }
    client.run("BEGIN; INSERT INTO t VALUES (100); INSERT INTO u VALUES (100)");
    other.run("DROP TABLE u; CREATE TABLE u (n INT)");
    client.try_run("COMMIT").unwrap_err();
    assert_eq!(client.lines(ROWS), ["3 NULL"]);
}

fn updates_in_transactions_are_not_lost(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    let mut other = server.frontends[0].ports.client_in("test");
    client.run("CREATE TABLE account (id INT, balance INT, PRIMARY KEY (id)); CREATE TABLE log (n INT)");
    client.run("INSERT INTO account VALUES (1, 100), (2, 100), (3, 100); INSERT INTO log VALUES (-1)");
    std::thread::scope(|scope| {
        for mut client in [server.ports, server.frontends[0].ports].map(|ports| ports.client_in("test")) {
            scope.spawn(move || {
                for _ in 0..4 {
                    client.run(
                        "BEGIN; UPDATE account SET balance = balance - 5 WHERE id = 1; INSERT INTO log VALUES (5)",
                    );
                    client.run("UPDATE account SET balance = balance + 5 WHERE id = 2; COMMIT");
                }
            });
        }
    });
    assert_eq!(client.lines("SELECT balance FROM account ORDER BY id"), ["60", "140", "100"]);

    client.run("BEGIN");
    assert_eq!(client.run("DELETE FROM log WHERE n > 0").affected_rows, 8);
    assert_eq!(client.run("DELETE FROM log").affected_rows, 1);
    client.run("INSERT INTO log VALUES (7)");
    other.run("ALTER TABLE log COMPACT");
    client.run("COMMIT");
    assert_eq!(other.lines("SELECT n FROM log"), ["7"]);

    // The client was told of a row that no longer matches.
    client.run("BEGIN; UPDATE account SET balance = 0 WHERE id = 3 AND balance = 100; INSERT INTO log VALUES (8)");
    other.run("UPDATE account SET balance = 101 WHERE id = 3");
    assert!(client.error("COMMIT").message.contains("another changed its rows first"));
    for unseen in ["UPDATE account SET balance = 1 WHERE id = 3", "DELETE FROM account WHERE balance = 0"] {
        client.run("BEGIN; UPDATE account SET balance = 0 WHERE id = 3");
        assert!(client.error(unseen).message.contains("open transaction has"), "{unseen}");
        client.run("ROLLBACK");
    }
    assert_eq!(client.lines("SELECT sum(balance), (SELECT sum(n) FROM log) FROM account"), ["301 7"]);
}

fn an_insert_from_its_own_table_loses_no_update(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    let mut other = server.frontends[0].ports.client_in("test");
    client.run("CREATE TABLE t (id INT, v INT, PRIMARY KEY (id)); INSERT INTO t VALUES (1, 0)");
    for rows in ["SELECT id, v + 1 FROM t", "VALUES (1, (SELECT max(v) + 1 FROM t))"] {
        client.run(&format!("BEGIN; INSERT INTO t {rows}"));
        other.run(&format!("BEGIN; INSERT INTO t {rows}; COMMIT"));
        client.run("COMMIT");
    }
    assert_eq!(client.lines("SELECT v FROM t"), ["4"]);
}

fn is_in_transaction_after(client: &mut Client, sql: &str) -> bool {
    client.run(sql);
    let status = client.driver(async |connection| Ok(connection.last_ok_packet().map(|ok| ok.status_flags())));
    status.unwrap().unwrap().contains(StatusFlags::SERVER_STATUS_IN_TRANS)
}

fn a_session_tells_what_it_can_still_undo(shape: Shape) {
    const INSERT: &str = "INSERT INTO t VALUES (1)";
    let (_server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (n INT)");
    let steps = [
        (INSERT, false),
        ("BEGIN", true),
        (INSERT, true),
        ("COMMIT", false),
        ("SET autocommit = 0", false),
        (INSERT, true),
        ("COMMIT", false),
        ("ROLLBACK", false),
        (INSERT, true),
    ];
    for (sql, expected) in steps {
        assert_eq!(is_in_transaction_after(&mut client, sql), expected, "{sql}");
    }
    assert!(client.error("ROLLBACK").message.contains("undid nothing"));
    client.run("ROLLBACK; START TRANSACTION READ ONLY");
    assert!(client.error(INSERT).message.contains("READ ONLY"));
    assert_eq!(client.lines("SELECT count(*) FROM t"), ["4"]);
    client.run("COMMIT");
}

fn a_cancelled_load_ends_though_its_client_has_stalled(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (n INT)");
    let mut stalled = TcpStream::connect(("127.0.0.1", server.frontends[0].ports.http)).unwrap();
    stalled.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = "PUT /api/test/t/_stream_load HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Basic cm9vdDo=\r\n";
    write!(stalled, "{head}label: slow\r\nContent-Length: 100\r\n\r\n1\n").unwrap();
    wait_for("the load to begin", || (state(server.ports, "slow") == "PREPARE").then_some(()));
    assert_status(&call(server.ports, "POST /api/test/t/_cancel?label=slow", &[], ""), "OK", "Success");
    assert_status(&load(server.ports, &["label: slow"], "2"), "Success", "OK");
    let bytes = std::io::BufReader::new(stalled).bytes().map(Result::unwrap);
    let reply: String = bytes.map(char::from).take_while(|&character| character != '}').collect();
    assert!(reply.contains("was aborted"), "{reply}");
    assert_eq!(client.lines("SELECT n FROM t"), ["2"]);
}

fn small_inserts_share_commits_and_fail_alone(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (k INT, n BIGINT SUM); INSERT INTO t VALUES (0, 9223372036854775807)");
    std::thread::scope(|scope| {
        for key in 0..12 {
            let mut client = server.ports.client_in("test");
            scope.spawn(move || {
                for _ in 0..4 {
                    assert_eq!(client.try_run(&format!("INSERT INTO t VALUES ({key}, 1)")).is_err(), key == 0);
                }
            });
        }
    });
    assert_eq!(client.lines("SELECT count(*), sum(n) FROM t WHERE k > 0"), ["11 44"]);
}

fn a_repeated_insert_stores_what_a_first_one_does(shape: Shape) {
    let (_server, mut client) = Server::with_database(shape);
    let types = [
        "TINYINT",
        "BIGINT NOT NULL",
        "DECIMAL(5, 2)",
        "DOUBLE",
        "FLOAT",
        "BOOLEAN",
        "DATE",
        "DATETIME",
        "VARCHAR(4)",
        "JSON",
    ];
    let literals = "1, 127, 128, 2.5, 1.005, 007, 20240102, -0, -128, -1.555, NULL, NULL, '', '1', '2.5', 'é€', '2024-01-02', '2024-01-02 03:04:05+01:00'";
    for (number, data_type) in types.into_iter().enumerate() {
        client.run(&format!("CREATE TABLE t{number} (way INT, n INT, v {data_type}, d INT DEFAULT '7')"));
        for (n, literal) in literals.split(", ").enumerate() {
            // A comment keeps a statement from being taken for one before it.
            let [plain, repeated] = [(0, "/**/"), (1, "")].map(|(way, comment)| {
                let insert = format!("INSERT INTO t{number} (n, way, v) {comment} VALUES ({n}, {way}, {literal})");
                client.try_run(&insert).map(drop).map_err(|error| error.message)
            });
            assert_eq!(plain, repeated, "{literal} as {data_type}");
        }
        let [plain, repeated] =
            [0, 1].map(|way| client.lines(&format!("SELECT n, v, d FROM t{number} WHERE way = {way} ORDER BY n")));
        assert!(plain == repeated && !plain.is_empty(), "{data_type}: {plain:?} and {repeated:?}");
    }
    for value in [mysql_async::Value::Int(5), "6".into(), mysql_async::Value::NULL, 7.4.into()] {
        client.try_execute("INSERT INTO t0 VALUES (2, 0, ?, -1)", vec![value]).unwrap();
    }
    assert!(client.try_execute("INSERT INTO t0 VALUES (2, 0, ?, -1)", vec![200.into()]).is_err());
    assert_eq!(client.lines("SELECT v FROM t0 WHERE way = 2 AND d = -1 ORDER BY v"), ["NULL", "5", "6", "7"]);
}
