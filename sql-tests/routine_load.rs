//! Routine loads, from librdkafka's own broker for tests. `tools/ingest` has a real one.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use crate::client::Client;
use crate::process::wait_for;
use crate::server::{Server, Shape, in_each_shape};

in_each_shape!(each_message_lands_once, change_events_update_and_delete, a_replay_goes_by_the_time_of_rejection);

struct Topic {
    producer: BaseProducer,
    broker: MockCluster<'static, DefaultProducerContext>,
}

impl Topic {
    fn new() -> Self {
        let broker = MockCluster::new(1).unwrap();
        broker.create_topic("events", 2, 1).unwrap();
        Self {
            producer: ClientConfig::new().set("bootstrap.servers", broker.bootstrap_servers()).create().unwrap(),
            broker,
        }
    }

    fn send(&self, partition: i32, messages: &[&str]) {
        for &message in messages {
            self.producer.send(BaseRecord::<(), _>::to("events").partition(partition).payload(message)).unwrap();
        }
        self.producer.flush(Duration::from_secs(60)).unwrap();
    }

    fn source(&self, more: &str) -> String {
        format!(
            "FROM KAFKA ('kafka_broker_list' = '{}', 'kafka_topic' = 'events'{more})",
            self.broker.bootstrap_servers()
        )
    }
}

#[track_caller]
fn await_lines(client: &mut Client, query: &str, wanted: &[&str]) {
    wait_for(&format!("{query} to give {wanted:?}"), || (client.lines(query) == wanted).then_some(()));
}

fn each_message_lands_once(shape: Shape) {
    const ROWS: &str = "SELECT count(*), sum(n) FROM t";
    const JOB: &str = "SELECT state, lag_messages, loaded_rows, rejected_rows FROM information_schema.jobs";
    let ((mut server, mut client), topic) = (Server::with_database(shape), Topic::new());
    client.run("CREATE TABLE t (id INT, n TINYINT)");
    topic.send(0, &["0,100"]);
    let create = "CREATE ROUTINE LOAD j ON t COLUMNS TERMINATED BY ',', COLUMNS (id, half, n = half * 2), WHERE id > 0";
    let refusals = [
        (
            format!("{create} PROPERTIES ('max_eror_number' = '1') {}", topic.source("")),
            "'max_eror_number' is not supported",
        ),
        (
            format!("{create} {}", topic.source(", 'property.ssl.ca.location' = 'a'")),
            "give its text in property.ssl.ca.pem",
        ),
        (format!("{create} {}", topic.source(", 'kafka_partitions' = '2'")), "among the topic's 2 partitions"),
        (format!("CREATE ROUTINE LOAD j ON t WHERE nothing > 0 {}", topic.source("")), "nothing"),
    ];
    for (statement, words) in refusals {
        let error = client.error(&statement);
        assert!(error.message.contains(words), "{error}");
    }
    client.run(&format!("{create} {}", topic.source(", 'property.sasl.password' = 'hunter2'")));
    topic.send(0, &["1,1", "2,1\n3,1\n", "0,1"]);
    topic.send(1, &["4,1"]);
    await_lines(&mut client, ROWS, &["4 8"]);
    let shown = client.lines("SHOW ROUTINE LOAD FOR j").concat();
    assert!(shown.contains(r#"{"0":"3","1":"0"}"#) && !shown.contains("hunter2"), "{shown}");

    client.run("PAUSE ROUTINE LOAD FOR j");
    topic.send(1, &["5,1"]);
    await_lines(&mut client, JOB, &["PAUSED 1 4 0"]);
    client.run("RESUME ROUTINE LOAD FOR j");
    server.restart();
    let mut client = server.ports.client_in("test");
    topic.send(1, &["6,\"1", "7,100", "8,1"]);
    wait_for("the bad rows to pause the job", || client.lines(JOB)[0].starts_with("PAUSED").then_some(()));
    client.run("ALTER ROUTINE LOAD FOR j PROPERTIES ('max_error_number' = '5'); RESUME ALL ROUTINE LOAD");
    await_lines(&mut client, JOB, &["RUNNING 0 6 2"]);
    let rejected = "SELECT kafka_partition, source_offset, CAST(raw AS STRING) FROM _system.rejected_rows ORDER BY 2";
    assert_eq!(client.lines(rejected), ["1 2 6,\"1", "1 3 7,100"]);
    client.run("ALTER ROUTINE LOAD FOR j COLUMNS (id, n)");
    assert_eq!(client.lines("REPLAY REJECTED ROWS INTO t"), ["1 1 0"]);
    assert_eq!(client.lines(ROWS), ["7 112"]);

    client.run("DROP TABLE t");
    assert_eq!((client.lines("SHOW ROUTINE LOAD").len(), client.lines(JOB)), (0, vec!["CANCELLED 0 6 2".to_owned()]));
}

fn a_replay_goes_by_the_time_of_rejection(shape: Shape) {
    let ((_server, mut client), topic) = (Server::with_database(shape), Topic::new());
    client.run("CREATE TABLE t (id INT, n TINYINT, PRIMARY KEY (id))");
    let clauses = "COLUMNS TERMINATED BY ',', COLUMNS (id, half, n = half * 2) PROPERTIES ('max_error_number' = '5')";
    for (partition, job) in ["a", "b"].iter().enumerate() {
        let source =
            topic.source(&format!(", 'kafka_partitions' = '{partition}', 'kafka_offsets' = 'OFFSET_BEGINNING'"));
        client.run(&format!("CREATE ROUTINE LOAD {job} ON t {clauses} {source}"));
    }
    let rejected = "SELECT rejected_rows FROM information_schema.jobs ORDER BY job_name";
    for (partition, message, counts) in
        [(1, "1,100", ["0", "1"]), (0, "1,101\n2,102", ["2", "1"]), (1, "2,103", ["2", "2"])]
    {
        // The time is kept in whole seconds.
        std::thread::sleep(Duration::from_secs(1));
        topic.send(partition, &[message]);
        await_lines(&mut client, rejected, &counts);
    }
    client.run("ALTER ROUTINE LOAD FOR a COLUMNS (id, n); ALTER ROUTINE LOAD FOR b COLUMNS (id, n)");
    assert_eq!(client.lines("REPLAY REJECTED ROWS INTO t"), ["4 0 0"]);
    assert_eq!(client.lines("SELECT * FROM t ORDER BY id"), ["1 101", "2 103"]);
}

fn change_events_update_and_delete(shape: Shape) {
    let ((_server, mut client), topic) = (Server::with_database(shape), Topic::new());
    client.run("CREATE TABLE t (id INT, day DATE, price DECIMAL(9, 2), PRIMARY KEY (id))");
    for (partition, envelope) in ["debezium", "canal"].iter().enumerate() {
        let source =
            topic.source(&format!(", 'kafka_partitions' = '{partition}', 'kafka_offsets' = 'OFFSET_BEGINNING'"));
        let properties = format!("'format' = 'json', 'envelope' = '{envelope}', 'envelope_table' = 'shop.t'");
        client.run(&format!("CREATE ROUTINE LOAD {envelope} ON t PROPERTIES ({properties}) {source}"));
    }
    let typed = r#"{"schema": {"fields": [{"field": "after", "fields": [{"field": "day", "name": "io.debezium.time.Date"},
        {"field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}]}]},
        "payload": {"op": "c", "before": null, "after": {"id": 1, "day": 21915, "price": "/tQ="}}}"#;
    topic.send(
        0,
        &[
            typed,
            r#"{"op": "r", "after": {"id": 2}} {"op": "c", "after": {"id": 3}}"#,
            r#"{"op": "u", "before": {"id": 2}, "after": {"id": 4, "price": 1.5}}"#,
            r#"{"op": "d", "before": {"id": 3}, "after": null, "source": {"db": "shop", "table": "t"}}"#,
            r#"{"op": "d", "before": {"id": 1}, "after": null, "source": {"db": "shop", "table": "other"}}"#,
        ],
    );
    topic.send(1, &[
        r#"{"database": "shop", "table": "t", "type": "INSERT", "data": [{"id": "11"}, {"id": "12"}], "old": null}"#,
        r#"{"database": "shop", "table": "t", "type": "ALTER", "isDdl": true, "data": null}"#,
        r#"{"database": "shop", "table": "t", "type": "UPDATE", "data": [{"id": "13", "price": "2"}], "old": [{"id": "11"}]}"#,
        r#"{"database": "shop", "table": "t", "type": "DELETE", "data": [{"id": "12"}]}"#,
    ]);
    await_lines(&mut client, "SELECT * FROM t ORDER BY id", &["1 2030-01-01 -3.00", "4 NULL 1.50", "13 NULL 2.00"]);
    topic.send(1, &[r#"{"database": "shop", "table": "t", "type": "TRUNCATE", "isDdl": true}"#]);
    await_lines(&mut client, "SELECT job_name FROM information_schema.jobs WHERE reason LIKE '%TRUNCATE%'", &["canal"]);
}
