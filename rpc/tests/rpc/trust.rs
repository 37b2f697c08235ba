use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use staffa_common::ErrorKind;
use staffa_rpc::{CallError, PROTOCOL_VERSION, Tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

fn secret(secret: &str) -> Security {
    Security { secret: secret.into(), tls: None }
}

/// A new authority, and a certificate of its for loopback.
fn tls(dir: &Path) -> Security {
    let mut authority = CertificateParams::new([]).unwrap();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    for (name, text) in [("cert", certificate.pem()), ("key", key.serialize_pem()), ("ca", authority.pem())] {
        std::fs::write(dir.join(name), text).unwrap();
    }
    Security { secret: Vec::new(), tls: Some(Tls::load(&dir.join("cert"), &dir.join("key"), &dir.join("ca")).unwrap()) }
}

fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, CallError>, reason: &str) {
    let is_refusal =
        |error: &staffa_common::Error| error.kind == ErrorKind::AccessDenied && error.message.contains(reason);
    assert!(matches!(&outcome, Err(CallError::NotSent(error)) if is_refusal(error)), "{outcome:?}");
}

#[tokio::test]
async fn nodes_need_the_same_secret() {
    let called = address(&*start(1, Some(7), secret("right")).await);
    for wrong in ["", "wrong"] {
        assert_refused(start(2, None, secret(wrong)).await.call_address(&called, hello()).await, "cluster secrets");
    }
    assert_eq!(start(2, None, secret("right")).await.call_address(&called, hello()).await.unwrap().0, NodeId(1));
}

#[tokio::test]
async fn another_cluster_or_node_is_refused_by_name() {
    let called = start(1, Some(0xabc), secret("shared")).await;
    for (key, reason, is_claimed) in [("other", "cluster secrets", false), ("shared", "0000abc", true)] {
        let stranger = start(2, Some(0xdef), secret(key)).await;
        assert_refused(stranger.call_address(&address(&called), hello()).await, reason);
        assert!(called.claims().borrow().is_none());
        stranger.learn(NodeId(5), address(&called));
        assert_refused(stranger.call(NodeId(5), hello()).await, reason);
        assert_eq!(called.claims().borrow().is_some(), is_claimed);
    }
    let member = start(3, Some(0xabc), secret("shared")).await;
    member.learn(NodeId(5), address(&called));
    assert_refused(member.call(NodeId(5), hello()).await, "is 1, not 5");
}

#[tokio::test]
async fn another_version_or_protocol_is_refused_by_name() {
    let newer = [&b"STFR"[..], &(PROTOCOL_VERSION + 1).to_be_bytes(), &[0; 32]].concat();
    for (greeting, reason) in [(newer, "incompatible version"), (b"HTTP/1.1 400".to_vec(), "not the RPC port")] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let called = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.write_all(&greeting).await.unwrap();
            _ = socket.read_to_end(&mut Vec::new()).await;
        });
        assert_refused(start(2, None, Security::default()).await.call_address(&called, hello()).await, reason);
    }
}

#[tokio::test]
async fn tls_needs_certificates_of_one_authority_on_both_sides() {
    let dir = tempfile::tempdir().unwrap();
    let (ours, foreign) = (tls(dir.path()), tls(dir.path()));
    let (secure, plain) = (start(1, Some(7), ours.clone()).await, start(2, Some(7), Security::default()).await);
    start(3, None, ours).await.call_address(&address(&secure), hello()).await.unwrap();
    assert_refused(start(4, None, foreign).await.call_address(&address(&secure), hello()).await, "TLS");
    assert_refused(plain.call_address(&address(&secure), hello()).await, "TLS");
    assert_refused(secure.call_address(&address(&plain), hello()).await, "TLS");
}
