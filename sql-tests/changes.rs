//! Stream Loads that filter rows, delete them, or change only some of their columns.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::http::{assert_status, load};
use crate::server::{Server, Shape, in_each_shape};

in_each_shape!(
    streams_delete_filter_and_follow_paths,
    partial_and_conditional_updates_agree_with_a_model,
    an_update_event_applies_whole_or_not_at_all,
    a_delete_that_cannot_apply_is_a_bad_row
);

fn streams_delete_filter_and_follow_paths(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (id INT NOT NULL, name STRING NOT NULL, n INT DEFAULT '7') PRIMARY KEY (id)");
    let paths = r#"jsonpaths: ["$.id", "$.who.\"first name\"", "$.counts[1]"]"#;
    let nested = r#"{"data": [{"id": 8, "who": {"first name": "a\"b"}, "counts": [0, 12]}, {"id": 9, "who": {"first name": "c"}}]}"#;
    let loads: [(&[&str], &str, &str); 10] = [
        (&["columns: id, name, __op"], "1\ta\t0\n2\tb\t0\n1\t\\N\t1\n3\tc\t0\n3\tc\t1\n3\td\t0", "2 b 7, 3 d 7"),
        (&["format: json"], r#"{"id": 2, "__op": 1} {"id": 4, "name": "e"}"#, "3 d 7, 4 e 7"),
        (&["columns: id, __op = 'delete'"], "3", "4 e 7"),
        (&["hidden_columns: __DORIS_DELETE_SIGN__"], "4\t\t\t1\n5\tf\t1\t0", "5 f 1"),
        (&["columns: id, name, kind", "merge_type: MERGE", "delete: kind = 'D'"], "5\tf\tD\n6\tg\tI", "6 g 7"),
        (&["columns: id", "merge_type: DELETE"], "6", ""),
        (
            &["columns: id, name, n, n = n * 2", "where: n > 5 AND name IS NOT NULL"],
            "1\ta\t2\n2\t\\N\t9\n7\th\t3",
            "7 h 6",
        ),
        (&["columns: id", "merge_type: delete"], "7", ""),
        (&["format: json", "json_root: $.data", paths], nested, "8 a\"b 12, 9 c 7"),
        (&["format: json", "json_root: $.after"], r#"{"after": {"id": 9, "name": "z"}}"#, "8 a\"b 12, 9 z 7"),
    ];
    for (headers, body, expected) in loads {
        assert_status(&load(server.ports, headers, body), "Success", "OK");
        assert_eq!(client.lines("SELECT * FROM t ORDER BY id").join(", "), expected, "{headers:?}");
    }
    let failures: [(&[&str], &str, &str); 7] = [
        (&["columns: id, name, __op"], "1\ta\t2", "value 2 is neither 0"),
        (&["format: json"], r#"{"id": 1}"#, "column `name`"),
        (&["format: json", paths], r#"{"other": 1}"#, "no JSON path leads to a value"),
        (&["format: json", "json_root: $.data"], r#"{"data": [1]}"#, "expected an object"),
        (&["format: json", "jsonpaths: [\"$..a\"]"], "{}", "is not of the form"),
        (&["empty_field_as_null: true"], "1\t\t1", "NULL is not allowed"),
        (&["columns: id, n", "partial_update: true"], "9\t1\n10\t1", "has a new key"),
    ];
    for (headers, body, words) in failures {
        assert_status(&load(server.ports, headers, body), "Fail", words);
    }
    assert_status(&load(server.ports, &["columns: id, n", "partial_columns: true"], "9\t1"), "Success", "OK");
    assert_eq!(client.lines("SELECT * FROM t WHERE id > 8"), ["9 z 1"]);

    let reply = load(server.ports, &["where: id < 30", "max_filter_ratio: 0.9"], "20\ta\t1\nx\tb\t1\n21\tc\n30\td\t1");
    let counts =
        ["Total", "Loaded", "Filtered", "Unselected"].map(|kind| reply[format!("Number{kind}Rows")].as_u64().unwrap());
    assert_eq!(counts, [4, 1, 2, 1]);
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let address = reply["ErrorURL"].as_str().unwrap();
    let listed = agent.get(address).call().unwrap().body_mut().read_to_string().unwrap();
    let rows: Vec<_> = listed.lines().map(|line| line.rsplit_once(". Row: ").unwrap().1).collect();
    assert_eq!(rows, ["x\tb\t1", "21\tc"]);
    assert!(agent.get(format!("{address}0")).call().is_err());
}

fn partial_and_conditional_updates_agree_with_a_model(shape: Shape) {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    const DEFAULT: i64 = -1;
    let (mut server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (id INT NOT NULL, a INT DEFAULT '-1', b INT DEFAULT '-1', c INT DEFAULT '-1') PRIMARY KEY (id) DISTRIBUTED BY HASH (id) BUCKETS 2");
    client.run("CREATE MATERIALIZED VIEW totals AS SELECT a, sum(b), max(c) FROM t GROUP BY a");
    let (mut random, mut model) = (StdRng::seed_from_u64(5), BTreeMap::<i64, [i64; 3]>::new());
    for step in 0..40 {
        let given: Vec<usize> = (0..3).filter(|_| random.random_ratio(2, 3)).collect();
        let condition = given.first().copied().filter(|_| random.random());
        let mut body = String::new();
        for _ in 0..random.random_range(1..12) {
            let (id, deletes) = (random.random_range(0..15), condition.is_none() && random.random_ratio(1, 4));
            let mut row = model.get(&id).copied().unwrap_or([DEFAULT; 3]);
            given.iter().for_each(|&column| row[column] = random.random_range(0..6));
            let values: String = given.iter().map(|&column| format!("{}\t", row[column])).collect();
            body += &format!("{id}\t{values}{}\n", u8::from(deletes));
            if deletes {
                model.remove(&id);
            } else if condition.is_none_or(|column| model.get(&id).is_none_or(|old| row[column] >= old[column])) {
                model.insert(id, row);
            }
        }
        let columns = format!(
            "columns: id, {}__op",
            String::from_iter(given.iter().map(|&column| format!("{}, ", NAMES[column])))
        );
        let condition = condition.map(|column| format!("merge_condition: {}", NAMES[column])).unwrap_or_default();
        assert_status(&load(server.ports, &["partial_update: true", &columns, &condition], &body), "Success", "OK");
        if step == 20 {
            server.restart();
            client = server.ports.client_in("test");
        } else if step % 13 == 12 {
            client.run("ALTER TABLE t COMPACT");
        }
        let expected: Vec<_> = model.iter().map(|(id, [a, b, c])| format!("{id} {a} {b} {c}")).collect();
        assert_eq!(client.lines("SELECT * FROM t ORDER BY id"), expected, "step {step}");
        let total = model.values().map(|row| row[1]).sum::<i64>();
        assert_eq!(client.lines("SELECT ifnull(sum(b), 0) FROM t"), [total.to_string()], "step {step}");
    }
}

fn an_update_event_applies_whole_or_not_at_all(shape: Shape) {
    const ROWS: &str = "SELECT * FROM t ORDER BY id";
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (id INT NOT NULL, name VARCHAR(5)) PRIMARY KEY (id)");
    let debezium = r#"{"op": "u", "before": {"id": 1, "name": "ok"}, "after": {"id": 9, "name": "too long"}}
        {"op": "u", "before": {"id": 2, "name": "too long"}, "after": {"id": 2, "name": "new"}}
        {"op": "d", "before": {"id": 3, "name": "too long"}}
        {"op": "u", "before": {"id": "x", "name": "ok"}, "after": {"id": 4, "name": "new"}}"#;
    let canal = r#"{"type": "UPDATE", "old": [{"id": 1, "name": "ok"}, {"name": "too long"}, {"id": "x"}],
        "data": [{"id": 9, "name": "too long"}, {"id": 2, "name": "new"}, {"id": 4, "name": "new"}]}
        {"type": "DELETE", "data": [{"id": 3, "name": "too long"}]}"#;
    for (envelope, body) in [("envelope: debezium", debezium), ("envelope: canal", canal)] {
        client.run("TRUNCATE TABLE t; INSERT INTO t VALUES (1, 'ok'), (2, 'ok'), (3, 'ok')");
        let reply = load(server.ports, &["format: json", envelope, "max_filter_ratio: 1"], body);
        assert!(reply["Status"] == "Success" && reply["NumberFilteredRows"] == 1, "{reply}");
        assert_eq!(client.lines(ROWS), ["1 ok", "2 new", "4 new"], "{envelope}");
        assert_eq!(client.lines("REPLAY REJECTED ROWS INTO t"), ["0 1 0"]);
        assert_eq!(client.lines(ROWS), ["1 ok", "2 new", "4 new"], "{envelope}");
        client.run("UPDATE _system.rejected_rows SET raw = replace(CAST(raw AS STRING), 'too long', 'fits')");
        assert_eq!(client.lines("REPLAY REJECTED ROWS INTO t"), ["2 0 0"]);
        assert_eq!(client.lines(ROWS), ["2 new", "4 new", "9 fits"], "{envelope}");
    }
    assert_status(
        &load(server.ports, &["columns: id, name, __op", "where: name <> ''"], "2\ttoo long\t1"),
        "Fail",
        "column `name`",
    );
    assert_status(&load(server.ports, &["columns: id, name, __op"], "2\ttoo long\t1"), "Success", "OK");
    assert_eq!(client.lines(ROWS), ["4 new", "9 fits"]);
}

fn a_delete_that_cannot_apply_is_a_bad_row(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    for (key, condition) in [("DUPLICATE", ""), ("PRIMARY", "merge_condition: n")] {
        client.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id INT NOT NULL, n INT) {key} KEY (id)"));
        let (headers, body) = (["columns: id, n, __op", condition, "max_filter_ratio: 1"], "1\t1\t0\n1\t2\t1");
        assert_status(&load(server.ports, &headers[..2], body), "Fail", "line 2: a d");
        assert_eq!(load(server.ports, &headers, body)["NumberFilteredRows"], 1);
        assert_eq!(client.lines("SELECT * FROM t"), ["1 1"]);
    }
}
