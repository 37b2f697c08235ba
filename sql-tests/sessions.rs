//! What a driver sees of a session: prepared statements, metadata, multi-statements and passwords.

use mysql_async::consts::ColumnFlags;
use mysql_async::consts::ColumnType::*;
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Params, Row, Value};

use crate::client::Client;
use crate::server::{Server, Shape, in_each_shape};

in_each_shape!(
    each_placeholder_is_its_own_value,
    prepared_statements_read_and_write_with_new_values_each_time,
    a_bound_date_time_means_the_same_as_its_literal,
    the_same_text_follows_the_current_database,
    columns_keep_their_declared_types_and_names,
    multi_statements_run_in_order_until_one_fails,
    variables_belong_to_one_connection_until_it_is_reset,
    a_password_guards_both_ports_and_survives_a_restart,
);

/// The driver keeps each text prepared, so a second call executes the same statement again.
#[track_caller]
fn prepared<T: FromRow + Send + 'static>(client: &mut Client, sql: &str, parameters: impl Into<Params>) -> Vec<T> {
    let parameters = parameters.into();
    client.driver(async |connection| connection.exec(sql, parameters).await).unwrap()
}

#[track_caller]
fn execute(client: &mut Client, sql: &str, parameters: impl Into<Params>) {
    assert!(prepared::<Row>(client, sql, parameters).is_empty());
}

fn each_placeholder_is_its_own_value(shape: Shape) {
    let (_server, mut client) = Server::with_database(shape);
    for pair in [(40, 41), (42, 43)] {
        assert_eq!(prepared::<(i64, i64)>(&mut client, "SELECT ?, ?", pair), [pair]);
    }
    let retyped = prepared::<(String, Option<i64>)>(&mut client, "SELECT ?, ?", ("it's", Value::NULL));
    assert_eq!(retyped, [("it's".into(), None)]);
    assert_eq!(prepared::<(String, i64)>(&mut client, "SELECT '?', /* ? */ ?", (1,)), [("?".into(), 1)]);
}

fn prepared_statements_read_and_write_with_new_values_each_time(shape: Shape) {
    let (_server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (id INT NOT NULL, name VARCHAR(40), price DECIMAL(9,2)) PRIMARY KEY (id)");
    let hostile = "'); DROP TABLE t; -- \\";
    for (id, name) in [(1, Some("oak")), (2, Some(hostile)), (3, None)] {
        execute(&mut client, "INSERT INTO t VALUES (?, ?, ?)", (id, name, format!("{id}.50")));
    }
    let by_id = "SELECT name, price FROM t WHERE id = ?";
    assert_eq!(prepared::<(String, String)>(&mut client, by_id, (2,)), [(hostile.into(), "2.50".into())]);
    assert_eq!(prepared::<(Option<String>, String)>(&mut client, by_id, (3,)), [(None, "3.50".into())]);
    for absent in [Value::NULL, Value::Int(4), Value::UInt(u64::MAX), Value::Double(1.5)] {
        assert!(prepared::<Row>(&mut client, by_id, (absent,)).is_empty());
    }
    for (limit, expected) in [(1, &[1][..]), (2, &[1, 2])] {
        assert_eq!(prepared::<i32>(&mut client, "SELECT id FROM t ORDER BY id LIMIT ?", (limit,)), expected);
    }
    execute(&mut client, "UPDATE t SET name = ? WHERE id = ?", ("elm", 2));
    execute(&mut client, "DELETE FROM t WHERE id IN (?, ?)", (1, 3));
    assert_eq!(prepared::<(String, String)>(&mut client, by_id, (2,)), [("elm".into(), "2.50".into())]);
    assert_eq!(client.lines("SELECT * FROM t"), ["2 elm 2.50"]);

    client.run("DROP TABLE t");
    client.run("CREATE TABLE t (price DECIMAL(9,1), id BIGINT, name STRING)");
    client.run("INSERT INTO t VALUES (7.5, 2, 'new')");
    assert_eq!(prepared::<(String, String)>(&mut client, by_id, (2,)), [("new".into(), "7.5".into())]);
}

fn a_bound_date_time_means_the_same_as_its_literal(shape: Shape) {
    let (_server, mut client) = Server::with_database(shape);
    let moment = Value::Date(2030, 6, 1, 2, 0, 0, 0);
    client.run("SET time_zone = '+05:30'");
    client.run("CREATE TABLE t (id INT, ts DATETIME)");
    client.run("INSERT INTO t VALUES (1, '2030-06-01 02:00:00')");
    execute(&mut client, "INSERT INTO t VALUES (2, ?)", (&moment,));
    assert_eq!(client.lines("SELECT ts FROM t WHERE ts = '2030-06-01 02:00:00'"), ["2030-06-01 02:00:00"; 2]);
    assert_eq!(prepared::<Value>(&mut client, "SELECT ts FROM t WHERE ts = ?", (&moment,)), vec![moment.clone(); 2]);

    let zero = Value::Date(0, 0, 0, 0, 0, 0, 0);
    let refused = client.driver(async |connection| connection.exec_drop("INSERT INTO t VALUES (3, ?)", (zero,)).await);
    assert_eq!(refused.unwrap_err().code, 1366);
}

fn the_same_text_follows_the_current_database(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    for (database, rows) in [("east", "(1)"), ("west", "(1), (2)")] {
        client.run(&format!("CREATE DATABASE {database}"));
        client.run(&format!("CREATE TABLE {database}.t (id INT)"));
        client.run(&format!("INSERT INTO {database}.t VALUES {rows}"));
    }
    for (database, count) in [("east", "1"), ("west", "2"), ("east", "1")] {
        client.run(&format!("USE {database}"));
        assert_eq!(client.lines("SELECT COUNT(*) FROM t"), [count]);
        let mut other = server.ports.client_in(&format!("default_catalog.{database}"));
        assert_eq!(other.lines("SELECT COUNT(*) FROM t"), [count]);
    }
    assert_eq!(server.ports.client_in("default_catalog.").error("SELECT COUNT(*) FROM t").code, 1046);
    assert_eq!(server.ports.log_in("", Some("absent")).err().unwrap().code, 1049);
    assert_eq!(client.error("SELECT * FROM absent").code, 1146);
    assert_eq!(client.error("SELECT absent FROM t").code, 1054);
}

fn columns_keep_their_declared_types_and_names(shape: Shape) {
    let (_server, mut client) = Server::with_database(shape);
    client.run(
        "CREATE TABLE t (id INT NOT NULL, flag BOOLEAN, huge LARGEINT, price DECIMAL(12,2), code CHAR(3), \
         name VARCHAR(40), bytes VARBINARY(8), day DATE, ts DATETIME)",
    );
    let expected = [
        ("id", MYSQL_TYPE_LONG, 11, 0),
        ("flag", MYSQL_TYPE_TINY, 1, 0),
        ("huge", MYSQL_TYPE_STRING, 160, 0),
        ("price", MYSQL_TYPE_NEWDECIMAL, 14, 2),
        ("code", MYSQL_TYPE_STRING, 12, 0),
        ("name", MYSQL_TYPE_VAR_STRING, 160, 0),
        ("bytes", MYSQL_TYPE_BLOB, 8, 0),
        ("day", MYSQL_TYPE_DATE, 10, 0),
        ("ts", MYSQL_TYPE_DATETIME, 26, 6),
    ];
    let mut queried = |sql: &str| {
        client.driver(async |connection| Ok(connection.query_iter(sql).await?.columns_ref().to_vec())).unwrap()
    };
    let computed = queried("SELECT name AS Label, count(*) FROM t GROUP BY name");
    assert_eq!(
        [computed[0].name_str(), computed[0].org_name_str(), computed[1].name_str()],
        ["Label", "Label", "count(*)"]
    );
    assert_eq!((computed[1].column_type(), &*computed[1].table_str()), (MYSQL_TYPE_LONGLONG, ""));
    let outer = queried("SELECT b.id FROM t a LEFT JOIN t b ON a.name = b.name");
    assert!(!outer[0].flags().contains(ColumnFlags::NOT_NULL_FLAG));

    let text = queried("SELECT * FROM t");
    let binary = client.driver(async |connection| connection.prep("SELECT * FROM t WHERE id = ?").await).unwrap();
    for columns in [text, binary.columns().to_vec()] {
        assert_eq!(columns.len(), expected.len());
        for (column, expected) in columns.iter().zip(expected) {
            assert_eq!(
                (&*column.name_str(), column.column_type(), column.column_length(), column.decimals()),
                expected
            );
            assert_eq!([column.schema_str(), column.table_str()], ["test", "t"]);
            assert_eq!(column.flags().contains(ColumnFlags::NOT_NULL_FLAG), expected.0 == "id");
        }
    }
}

fn multi_statements_run_in_order_until_one_fails(shape: Shape) {
    let (_server, mut client) = Server::with_database(shape);
    let script = "CREATE TABLE t (s STRING); INSERT INTO t VALUES ('a;b'); /* ; */ SELECT s FROM t; SELECT 'last';";
    let results = client.driver(async |connection| {
        let (mut reply, mut results) = (connection.query_iter(script).await?, Vec::new());
        while !reply.is_empty() {
            results.push(reply.collect::<String>().await?.concat());
        }
        Ok(results)
    });
    assert_eq!(results.unwrap(), ["", "", "a;b", "last"]);
    assert_eq!(client.error("INSERT INTO t VALUES ('ran'); SELEC 1; INSERT INTO t VALUES ('did not')").code, 1064);
    assert_eq!(client.lines("SELECT s FROM t ORDER BY s"), ["a;b", "ran"]);
}

fn variables_belong_to_one_connection_until_it_is_reset(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    let ask = "SELECT @x, @@query_timeout, database()";
    let fresh = client.lines(ask);
    client.run("SET @x = 5, query_timeout = 77");
    assert_eq!(client.lines(ask), ["5 77 test"]);
    assert_eq!(server.ports.client_in("test").lines(ask), fresh);
    assert!(client.driver(async |connection| connection.reset().await).unwrap());
    assert_eq!(client.lines(ask), fresh);
}

fn a_password_guards_both_ports_and_survives_a_restart(shape: Shape) {
    let (mut server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (id INT)");
    assert_eq!(server.ports.log_in("x", None).err().unwrap().code, 1045);
    client.run("SET PASSWORD = PASSWORD('x')");
    for restart in [false, true] {
        if restart {
            server.restart();
        }
        for wrong in ["", "X"] {
            assert_eq!(server.ports.log_in(wrong, None).err().unwrap().code, 1045);
        }
        assert!(matches!(server.ports.stream_load("test", "t", "l", "1\n"), Err(ureq::Error::StatusCode(401))));
        assert_eq!(server.ports.log_in("x", Some("test")).unwrap().lines("SELECT count(*) FROM t"), ["0"]);
    }
}
