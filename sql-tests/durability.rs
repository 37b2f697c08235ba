//! No acknowledged write is lost or doubled, under concurrency and `kill -9`, and damage is reported.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::client::{CONNECTION_LOST, Client};
use crate::node::{Ports, files_under};
use crate::process::wait_for;
use crate::server::{Server, Shape, in_each_shape};

in_each_shape!(
    concurrent_updates_of_one_row_all_count,
    kill_9_during_loads_keeps_each_acknowledged_one_and_none_in_part,
    a_flipped_byte_in_a_segment_is_an_error_that_names_the_file,
);

fn concurrent_updates_of_one_row_all_count(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE counter (id INT NOT NULL, n INT) PRIMARY KEY (id)");
    client.run("INSERT INTO counter VALUES (1, 0)");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut client = server.ports.client_in("test");
                for _ in 0..15 {
                    assert_eq!(client.run("UPDATE counter SET n = n + 1 WHERE id = 1").affected_rows, 1);
                }
            });
        }
    });
    assert_eq!(client.lines("SELECT id, n FROM counter"), ["1 60"]);
}

#[derive(Debug, PartialEq)]
enum Sent {
    Loaded,
    AlreadyLoaded,
    NoReply,
}

/// Odd batches go by Stream Load and even ones by `INSERT`.
fn rows_in(batch: u64) -> u64 {
    [1, 3, 40, 500, 7, 8000][batch as usize % 6]
}

fn send(batch: u64, ports: Ports, client: &mut Client) -> Sent {
    let (label, numbers) = (format!("batch_{batch}"), 0..rows_in(batch));
    if batch % 2 == 1 {
        let rows: String = numbers.map(|n| format!("{n}\t{batch}\n")).collect();
        let Ok(reply) = ports.stream_load("test", "events", &label, &rows) else { return Sent::NoReply };
        match (reply["Status"].as_str(), reply["ExistingJobStatus"].as_str()) {
            (Some("Success"), _) => Sent::Loaded,
            (Some("Label Already Exists"), Some("FINISHED")) => Sent::AlreadyLoaded,
            _ => panic!("{reply}"),
        }
    } else {
        let rows: Vec<String> = numbers.map(|n| format!("({n}, {batch})")).collect();
        match client.try_run(&format!("INSERT INTO events WITH LABEL {label} VALUES {}", rows.join(", "))) {
            Ok(_) => Sent::Loaded,
            Err(error) if error.code == 1062 => Sent::AlreadyLoaded,
            Err(error) if error.code == CONNECTION_LOST => Sent::NoReply,
            Err(error) => panic!("{error}"),
        }
    }
}

/// The batches in the table, each of which must be there whole and once.
fn stored_batches(client: &mut Client) -> BTreeSet<u64> {
    let lines = client.lines("SELECT batch, count(*), sum(n) FROM events GROUP BY batch");
    let check = |line: &String| {
        let batch = line.split(' ').next().unwrap().parse().unwrap();
        assert_eq!(*line, format!("{batch} {} {}", rows_in(batch), (0..rows_in(batch)).sum::<u64>()));
        batch
    };
    lines.iter().map(check).collect()
}

fn kill_9_during_loads_keeps_each_acknowledged_one_and_none_in_part(shape: Shape) {
    let (mut server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE events (n INT, batch BIGINT) DISTRIBUTED BY HASH(n) BUCKETS 4");
    let next_batch = AtomicU64::new(0);
    for loads_before_kill in [1, 30, 8, 17] {
        let (first, ports, acknowledged) =
            (next_batch.load(Ordering::Relaxed), server.ports, Mutex::new(BTreeSet::new()));
        std::thread::scope(|scope| {
            let write = |mut client: Client| {
                loop {
                    let batch = next_batch.fetch_add(1, Ordering::Relaxed);
                    match send(batch, ports, &mut client) {
                        Sent::Loaded => acknowledged.lock().unwrap().insert(batch),
                        Sent::AlreadyLoaded => panic!("batch {batch} was never sent before"),
                        Sent::NoReply => break,
                    };
                }
            };
            let writers = [(); 4].map(|()| ports.client_in("test")).map(|client| scope.spawn(move || write(client)));
            let stopped_early = wait_for("loads to be acknowledged", || {
                let stopped = writers.iter().any(|writer| writer.is_finished());
                (stopped || acknowledged.lock().unwrap().len() >= loads_before_kill).then_some(stopped)
            });
            server.kill();
            assert!(!stopped_early, "a load failed before the kill");
        });
        server.restart();

        let (mut client, end) = (server.ports.client_in("test"), next_batch.load(Ordering::Relaxed));
        let stored = stored_batches(&mut client);
        for batch in (0..first).chain(acknowledged.into_inner().unwrap()) {
            assert!(stored.contains(&batch), "batch {batch} was acknowledged and is lost");
        }
        for batch in first..end {
            let expected = if stored.contains(&batch) { Sent::AlreadyLoaded } else { Sent::Loaded };
            assert_eq!(send(batch, server.ports, &mut client), expected, "retrying batch {batch}");
        }
        assert_eq!(stored_batches(&mut client), (0..end).collect());
    }
}

fn a_flipped_byte_in_a_segment_is_an_error_that_names_the_file(shape: Shape) {
    let (mut server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (id INT, noise BIGINT) DISTRIBUTED BY HASH(id) BUCKETS 1");
    client.run("CREATE TABLE other (id INT)");
    client.run("INSERT INTO other VALUES (1)");
    let mut random = StdRng::seed_from_u64(0);
    let rows: String = (0..5000).map(|id| format!("{id}\t{}\n", random.random::<i64>())).collect();
    server.ports.load("test", "t", "noise", &rows);
    client.run("ALTER TABLE t COMPACT");
    server.kill();

    // A segment that compaction replaced may still be on disk, so damage every large one.
    let mut damaged = Vec::new();
    let files: Vec<_> = server.nodes().flat_map(|node| files_under(node.data_dir())).collect();
    for path in files.iter().filter(|path| path.parent().unwrap().ends_with("files")) {
        let mut bytes = std::fs::read(path).unwrap();
        if bytes.len() > 5000 * size_of::<i64>() {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 0x10;
            std::fs::write(path, bytes).unwrap();
            damaged.push(path.file_name().unwrap().to_str().unwrap().to_owned());
        }
    }
    assert!(!damaged.is_empty(), "found no segment");

    server.restart();
    let mut client = server.ports.client_in("test");
    for fast in [true, false] {
        client.run(&format!("SET enable_fast_paths = {fast}"));
        let error = client.error("SELECT * FROM t");
        assert!(error.code == 1877 && damaged.iter().any(|name| error.message.contains(name)), "{error}");
        assert_eq!(client.lines("SELECT id FROM other"), ["1"]);
    }
}
