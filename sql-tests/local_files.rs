//! `LOAD DATA LOCAL`, loads sent to a backend, and what the system tables say of loads.

use futures::StreamExt;

use crate::client::{Client, SqlError};
use crate::http::{assert_status, call, load};
use crate::server::{Server, Shape, in_each_shape};

in_each_shape!(a_client_sends_its_file, rows_that_a_load_left_out_can_be_replayed);

fn send(client: &mut Client, statement: &str, file: String) -> Result<u64, SqlError> {
    client.driver(async |connection| {
        connection.set_infile_handler(async { Ok(futures::stream::iter([Ok(file.into())]).boxed()) });
        mysql_async::prelude::Queryable::query_drop(connection, statement).await?;
        Ok(connection.affected_rows())
    })
}

fn a_client_sends_its_file(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (id INT, name STRING, cents INT)");
    let statement = r#"LOAD DATA LOCAL INFILE 'a.csv' INTO TABLE t FIELDS TERMINATED BY ';' OPTIONALLY ENCLOSED BY '"'
        LINES TERMINATED BY '\n' IGNORE 1 LINES (id, name, @price) SET cents = @price * 100 PROPERTIES ("label" = "a")"#;
    assert_eq!(send(&mut client, statement, "\u{feff}title\r\n1;\"a;b\";2\r\n\r\n2;c;3".into()).unwrap(), 2);
    assert!(send(&mut client, statement, String::new()).unwrap_err().message.contains("already been used"));

    // The client sends it all, though the first row has failed the load.
    let bad = "x\ty\t1\n".to_owned() + &"1\ty\t1\n".repeat(400_000);
    let error = send(&mut client, "LOAD DATA LOCAL INFILE 'b' INTO TABLE t", bad).unwrap_err();
    assert!(error.message.contains("line 1, column `id`"), "{error}");
    assert_eq!(client.lines("SELECT * FROM t ORDER BY id"), ["1 a;b 200", "2 c 300"]);
    assert!(
        client.error("LOAD DATA LOCAL INFILE 'b' REPLACE INTO TABLE t").message.contains("REPLACE is not supported")
    );
    let loads = "SELECT type, table_name, state, sink_rows FROM information_schema.loads ORDER BY id";
    assert_eq!(server.frontends[0].ports.client().lines(loads), ["LOAD_DATA t FINISHED 2", "LOAD_DATA t CANCELLED 0"]);
}

fn rows_that_a_load_left_out_can_be_replayed(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    let ports = server.backends.first().map_or(server.ports, |backend| backend.ports);
    client.run("CREATE TABLE t (id INT, name VARCHAR(2))");
    let headers = ["format: csv_with_names", "column_separator: ,", "label: lenient", "max_filter_ratio: 0.9"];
    let body = "name,id\nab,1\n\"a,b\",2\ncd,x\n";
    assert_status(&load(ports, &headers[..3], body), "Fail", "too many filtered rows");
    assert_status(&load(ports, &headers, body), "Success", "OK");
    let listed = "SELECT source_name, source_offset, CAST(raw AS STRING) FROM _system.rejected_rows ORDER BY 2";
    assert_eq!(client.lines(listed), ["lenient 3 \"a,b\",2", "lenient 4 cd,x"]);

    client.run("ALTER TABLE t RENAME old; CREATE TABLE t (id INT, name STRING)");
    assert_eq!(client.lines("REPLAY REJECTED ROWS INTO t"), ["1 1 0"]);
    client.run("UPDATE _system.rejected_rows SET raw = 'cd,3'");
    assert_eq!(client.lines("REPLAY REJECTED ROWS INTO t WHERE source_offset = 4"), ["1 0 0"]);
    assert_eq!(client.lines("REPLAY REJECTED ROWS INTO t"), ["0 0 0"]);
    assert_eq!(client.lines("SELECT * FROM t ORDER BY id"), ["2 a,b", "3 cd"]);

    assert_status(&load(ports, &["two_phase_commit: true", "label: waiting"], "4\te"), "Success", "OK");
    let state = "SELECT state FROM information_schema.loads WHERE label = 'waiting'";
    assert_eq!(client.lines(state), ["PREPARED"]);
    assert_eq!(call(ports, "POST /api/test/t/_cancel?label=waiting", &[], "")["status"], "OK");
    assert_eq!(client.lines(state), ["CANCELLED"]);
}
