//! What an operator sees and does when a majority is gone.

use std::path::Path;

use super::{
    ONE_REPLICA, ROWS, assert_says, assert_whole, await_column, await_replicas, await_three_voters, fill, listing,
};
use crate::node::Node;
use crate::process::{staffa, wait_for};
use crate::server::Server;

fn recover(data_dir: &Path) -> Result<String, String> {
    let output = staffa().arg("recover").arg("--data-dir").arg(data_dir).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[test]
fn one_frontend_of_three_says_what_is_wrong_and_can_be_made_the_cluster() {
    let mut server = Server::cluster(3, 1);
    let mut client = server.new_database("test");
    await_three_voters(&mut client);
    fill(&mut client, "t", "");
    assert_whole(&mut client, "t");
    let ([first, second, survivor], [backend]) = (&mut server.frontends[..], &mut server.backends[..]) else {
        unreachable!()
    };
    first.process.kill();
    second.process.kill();

    assert_says(&client.error("INSERT INTO t VALUES (1)").message, "majority");
    wait_for("ill health", || (survivor.ports.get("/api/health").0 == 503).then_some(()));
    let mut operator = survivor.ports.client();
    operator.run("SET NAMES utf8mb4");
    for row in listing(&mut operator, "SHOW FRONTENDS") {
        assert_eq!((&*row["Role"], row["Alive"] == "true"), ("FOLLOWER", row["Id"] == survivor.id));
        assert!(row["Id"] != survivor.id || row["ErrMsg"].contains("1 of 3"), "{row:?}");
    }
    assert_says(&recover(survivor.data_dir()).unwrap_err(), "in use");
    assert!(survivor.process.terminate().success());

    let report = recover(survivor.data_dir()).unwrap();
    for part in ["Lost: ", &format!("Removed: frontend {}", first.id), &format!("Removed: frontend {}", second.id)] {
        assert_says(&report, part);
    }
    survivor.respawn(&[]);
    survivor.await_health();
    assert_says(&backend.process.failure(), "must restart");
    assert_says(&recover(backend.data_dir()).unwrap_err(), "not the data folder of a frontend");
    backend.respawn(&["--join", &survivor.address()]);
    backend.await_health();
    let mut client = survivor.ports.client_in("test");
    assert_eq!(client.lines("ALTER SYSTEM RECOVER"), [""; 0]);
    assert_whole(&mut client, "t");
    fill(&mut client, "later", "");

    // The lost pair is a majority of the old group, so it must learn of the recovery from the backend.
    first.respawn(&["--join", &backend.address()]);
    second.respawn(&["--join", &backend.address()]);
    for lost in [first, second] {
        assert_says(&lost.process.failure(), "recover");
    }
    let newcomer = Node::start("fe", &["--join", &survivor.address()]);
    assert_whole(&mut newcomer.ports.client_in("test"), "later");
}

#[test]
fn dropping_lost_backends_by_force_reports_the_lost_rows_and_lets_writes_resume() {
    let mut server = Server::cluster(1, 3);
    let mut client = server.new_database("test");
    fill(&mut client, "safe", "");
    fill(&mut client, "thin", ONE_REPLICA);
    await_replicas(&mut client, "safe", 18);
    server.backends[..2].iter_mut().for_each(|node| node.process.kill());
    await_column(&mut client, "SHOW BACKENDS", "Alive", &["false", "false", "true"]);
    assert_says(&client.error("INSERT INTO safe VALUES (1)").message, "majority");
    client.error("SELECT sum(n) FROM thin");
    assert_whole(&mut client, "safe");

    let (first, second) = (&server.backends[0].id, &server.backends[1].id);
    let losses = listing(&mut client, &format!("ALTER SYSTEM DROP BACKEND {first}, {second} FORCE"));
    assert!(losses.len() == 4 && losses.iter().all(|loss| loss["Table"] == "test.thin"), "{losses:?}");
    let lost: usize = losses.iter().map(|loss| loss["LostRows"].parse::<usize>().unwrap()).sum();
    assert_eq!(client.lines("SELECT count(DISTINCT n) FROM thin"), [(ROWS - lost).to_string()]);
    assert_eq!(client.lines("SHOW BACKENDS").len(), 1);
    client.run("INSERT OVERWRITE thin SELECT n FROM safe");
    assert_whole(&mut client, "thin");
    client.run("INSERT INTO safe VALUES (1)");
}
