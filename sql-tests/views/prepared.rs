//! A prepared statement's plan is kept, and must follow its parameters, its session and the schema.

use mysql_async::Value;

use crate::client::Client;
use crate::server::{Server, Shape, in_each_shape};

const TOTAL: &str = "SELECT sum(amount) FROM t WHERE shop = ?";

in_each_shape!(kept_plans_stay_right);

fn kept_plans_stay_right(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (shop INT, kind VARCHAR(8), amount INT)");
    client.run(
        "INSERT INTO t VALUES (1, 'a', 5), (1, 'a', 6), (1, 'it''s', 7), (2, 'a', 100), (-1, '?', 9), (NULL, 'a', 3)",
    );
    client
        .run("CREATE MATERIALIZED VIEW by_kind AS SELECT shop, kind, sum(amount) AS total FROM t GROUP BY shop, kind");
    placeholders_that_print_alike_stay_apart(&mut client);
    a_statement_keeps_the_mode_that_it_was_prepared_in(&mut server.ports.client_in("test"));
    a_parameter_may_change_its_type(&mut client);
    a_parameter_decides_whether_a_filtered_view_answers(&mut client);
    a_binary_time_means_what_its_literal_means(&mut client);
    a_statement_follows_the_schema(&mut client, &mut server.frontends[0].ports.client_in("test"));
}

fn placeholders_that_print_alike_stay_apart(client: &mut Client) {
    assert_eq!(client.prepared_lines("SELECT ?, ?", &[40.into(), 41.into()]), ["40 41"]);
    assert_eq!(client.prepared_lines("SELECT ?, ?", &[42.into(), 43.into()]), ["42 43"]);
    // Equal values at first must not make one parameter of two.
    let sql = "SELECT sum(amount) + ?, sum(amount) + ? FROM t WHERE shop = ? OR shop = ?";
    assert_eq!(client.prepared_lines(sql, &[1, 1, 1, 1].map(Value::from)), ["19 19"]);
    assert_eq!(client.prepared_lines(sql, &[1, 2, 1, 2].map(Value::from)), ["119 120"]);
}

fn a_statement_keeps_the_mode_that_it_was_prepared_in(client: &mut Client) {
    let sql = "SELECT shop || amount FROM t WHERE shop = 2";
    assert_eq!(client.prepared_lines(sql, &[]), ["1"]);
    client.run("SET sql_mode = 'PIPES_AS_CONCAT'");
    // The driver may execute the statement that it prepared above.
    client.prepared_lines(sql, &[]);
    assert_eq!(client.lines(sql), ["2100"]);
}

fn a_parameter_may_change_its_type(client: &mut Client) {
    let cases = [
        (Value::Int(1), "18"),
        (Value::Int(-1), "9"),
        (Value::Int((1 << 32) + 1), "NULL"),
        (Value::UInt(u64::MAX), "NULL"),
        (Value::NULL, "NULL"),
        (Value::Double(1.5), "NULL"),
        (Value::Double(2.0), "100"),
        (Value::from("2"), "100"),
        (Value::Int(1), "18"),
    ];
    for (shop, total) in cases {
        assert_eq!(client.prepared_lines(TOTAL, std::slice::from_ref(&shop)), [total], "for {shop:?}");
    }
    for (kind, total) in [("a", "114"), ("it's", "7"), ("?", "9"), ("a' OR 'a' = 'a", "NULL")] {
        assert_eq!(client.prepared_lines("SELECT sum(amount) FROM t WHERE kind = ?", &[kind.into()]), [total]);
    }
}

fn a_parameter_decides_whether_a_filtered_view_answers(client: &mut Client) {
    client.run(
        "CREATE MATERIALIZED VIEW only_a AS SELECT shop, max(amount) AS most FROM t WHERE kind = 'a' GROUP BY shop",
    );
    let sql = "SELECT max(amount) FROM t WHERE kind = ? AND shop = ?";
    for (kind, shop, most) in [("a", 1, "6"), ("a", 2, "100"), ("it's", 1, "7"), ("b", 1, "NULL"), ("a", 1, "6")] {
        assert_eq!(client.prepared_lines(sql, &[kind.into(), shop.into()]), [most]);
    }
}

fn a_binary_time_means_what_its_literal_means(client: &mut Client) {
    client.run("CREATE TABLE visits (ts DATETIME, n INT)");
    client.run("CREATE MATERIALIZED VIEW by_time AS SELECT ts, sum(n) AS total FROM visits GROUP BY ts");
    let time = [Value::Date(2030, 6, 1, 2, 0, 0, 0)];
    client.run("SET time_zone = '+05:30'");
    client.run("INSERT INTO visits VALUES ('2030-06-01 02:00:00', 1)");
    client.prepared_lines("INSERT INTO visits VALUES (?, 2)", &time);
    let sql = "SELECT ts, sum(n) FROM visits WHERE ts = ? GROUP BY ts";
    for zone in ["+05:30", "-08:00", "UTC"] {
        client.run(&format!("SET time_zone = '{zone}'"));
        assert_eq!(client.prepared_lines(sql, &time), ["2030-06-01 02:00:00 3"]);
        assert_eq!(client.lines(&sql.replace('?', "'2030-06-01 02:00:00'")), ["2030-06-01 02:00:00 3"]);
    }
}

fn a_statement_follows_the_schema(client: &mut Client, other: &mut Client) {
    let steps: [(&[&str], &str); 5] = [
        (&["INSERT INTO t VALUES (1, 'b', 2)"], "20"),
        (&["DROP MATERIALIZED VIEW by_kind", "INSERT INTO t VALUES (1, 'b', 1)"], "21"),
        (
            &[
                "CREATE MATERIALIZED VIEW by_kind AS SELECT shop, sum(amount) AS total FROM t WHERE kind = 'b' GROUP BY shop",
            ],
            "21",
        ),
        (&["TRUNCATE TABLE t"], "NULL"),
        (
            &["DROP TABLE t", "CREATE TABLE t (amount DECIMAL(5, 2), shop BIGINT)", "INSERT INTO t VALUES (0.5, 1)"],
            "0.50",
        ),
    ];
    for (statements, total) in steps {
        for statement in statements {
            other.run(statement);
        }
        assert_eq!(client.prepared_lines(TOTAL, &[1.into()]), [total], "after {statements:?}");
    }
    other.run("DROP TABLE t");
    let error = client.try_execute(TOTAL, vec![1.into()]).unwrap_err();
    assert!(error.message.contains("Unknown table"), "{error}");
}
