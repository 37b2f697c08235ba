//! Who may join: the secret, TLS, the cluster's id, and the flags and folders that are refused.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;

use super::{assert_says, assert_whole, await_column, fill};
use crate::node::Node;
use crate::process::{Process, wait_for};
use crate::server::Server;

fn write(folder: &TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    std::fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}

fn refusal(command: &'static str, flags: &[&str]) -> String {
    Node::spawn(command, flags).process.failure()
}

#[test]
fn only_a_node_with_the_secret_joins() {
    let folder = TempDir::new().unwrap();
    let (secret, wrong) = (write(&folder, "right", "open sesame\n"), write(&folder, "wrong", "open barley\n"));
    let founder = Node::start("fe", &["--cluster-secret-file", &secret]);
    let join = ["--join", &founder.address()];
    for log in [refusal("be", &join), refusal("fe", &[&join[..], &["--cluster-secret-file", &wrong]].concat())] {
        assert_says(&log, "secret");
        assert!(!log.contains("open"), "{log}");
    }
    let config = write(&folder, "toml", &format!("join = [{:?}]\ncluster_secret_file = {secret:?}", founder.address()));
    let backend = Node::start("be", &["--config", &config]);
    await_column(&mut founder.ports.client(), "SHOW BACKENDS", "BackendId", &[&backend.id]);
    assert_eq!(founder.ports.client().lines("SHOW FRONTENDS").len(), 1);
}

/// The flags for a certificate from an authority of its own.
fn tls_flags(folder: &TempDir, name: &str) -> [String; 3] {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    [("cert", certificate.pem()), ("key", key.serialize_pem()), ("ca", authority.pem())]
        .map(|(part, text)| format!("--tls-{part}={}", write(folder, &format!("{name}.{part}"), &text)))
}

#[test]
fn nodes_with_certificates_of_one_authority_form_a_cluster() {
    let folder = TempDir::new().unwrap();
    let (ours, theirs) = (tls_flags(&folder, "ours"), tls_flags(&folder, "theirs"));
    let (ours, theirs) = (ours.each_ref().map(String::as_str), theirs.each_ref().map(String::as_str));
    let founder = Node::start("fe", &ours);
    let join = ["--join", &founder.address()];
    assert_says(&refusal("be", &join), "TLS");
    assert_says(&refusal("be", &[&join[..], &theirs].concat()), "TLS");
    assert_says(&refusal("be", &[&join[..], &ours[..2]].concat()), "--tls-ca");
    let [follower, _first, _second] =
        ["fe", "be", "be"].map(|command| Node::start(command, &[&join[..], &ours].concat()));
    let mut client = follower.ports.client();
    client.run("CREATE DATABASE test; USE test; SET distributed_min_rows = 0, enable_small_queries = false");
    fill(&mut client, "t", super::ONE_REPLICA);
    assert_whole(&mut client, "t");
}

#[test]
fn nodes_of_another_cluster_are_refused_and_do_no_harm() {
    let (ours, mut theirs) = (Server::cluster(1, 0), Server::cluster(1, 1));
    let join = ["--join", &ours.frontends[0].address()];
    theirs.kill();
    theirs.nodes().for_each(|node| node.respawn(&join));
    assert_says(&theirs.frontends[0].process.failure(), "another cluster");
    // A member keeps looking for its own cluster, which may yet come back.
    let backend = &mut theirs.backends[0];
    backend.await_ports();
    wait_for("a warning", || backend.process.stderr().contains("another cluster").then_some(()));
    assert_eq!(backend.ports.get("/api/health").0, 503);
    assert_eq!(ours.ports.client().lines("SHOW BACKENDS"), [""; 0]);
}

#[test]
fn a_wiped_founder_stops_when_its_former_cluster_calls() {
    for (frontends, backends) in [(3, 0), (1, 1)] {
        let mut server = Server::cluster(frontends, backends);
        let founder = &mut server.frontends[0];
        founder.wipe();
        founder.respawn(&["--rpc-port", &founder.ports.rpc.to_string()]);
        assert_says(&founder.process.failure(), &format!("expects its node {}", founder.id));
    }
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let cases: [(_, &[&str], _); 7] = [
        ("be", &[], "needs --join"),
        ("fe", &["--join", "localhost"], "HOST:PORT"),
        ("fe", &["--advertise", "0.0.0.0"], "that others can reach"),
        ("fe", &["--listen", "0.0.0.0"], "--advertise"),
        ("fe", &["--listen", "192.0.2.1"], "--cluster-secret-file"),
        ("fe", &["--listen", "192.0.2.1", "--advertise", "localhost"], "loopback"),
        ("serve", &["--scrub-hours", "NaN"], "must be a number"),
    ];
    for (command, flags, message) in cases {
        assert_says(&refusal(command, flags), message);
    }
}

#[test]
fn a_folder_serves_only_the_node_that_it_names() {
    let mut node = Node::start("fe", &[]);
    node.process.kill();
    let refusal = |command| Process::spawn(&[command], node.data_dir()).failure();
    assert_says(&refusal("serve"), "belongs to `staffa fe`");
    let path = node.data_dir().join("identity");
    let text = std::fs::read_to_string(&path).unwrap();
    for (from, to, message) in [("identity 1", "identity 2", "format version 2"), (&*node.id, "7", "damaged")] {
        std::fs::write(&path, text.replace(from, to)).unwrap();
        assert_says(&refusal("fe"), message);
    }
    std::fs::remove_file(&path).unwrap();
    assert_says(&refusal("fe"), "no file `identity`");
}

#[test]
fn a_password_with_no_secret_is_warned_of() {
    let folder = TempDir::new().unwrap();
    let node = Node::start("fe", &["--root-password-file", &write(&folder, "password", "open sesame")]);
    assert_says(&node.process.stderr(), "--cluster-secret-file");
}
