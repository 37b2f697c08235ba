//! What nodes need in order to trust each other.

use std::path::Path;
use std::sync::Arc;

use staffa_common::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::handshake::refusal;

#[derive(Clone, Default)]
pub struct Security {
    pub secret: Vec<u8>,
    pub tls: Option<Tls>,
}

/// Both ends show a certificate from the cluster's authority. The called node's must name its advertised host.
#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Tls {
    /// Each file is PEM.
    pub fn load(certificate: &Path, key: &Path, authority: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        certificates(authority)?.into_iter().try_for_each(|root| roots.add(root)).map_err(unusable(authority))?;
        let (roots, chain) = (Arc::new(roots), certificates(certificate)?);
        let private = PrivateKeyDer::from_pem_file(key).map_err(unusable(key))?;
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but the other provider is a second build"
        )]
        let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build();
        let server = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let server = server.map_err(Error::internal)?.with_client_cert_verifier(verifier.map_err(unusable(authority))?);
        let server = server.with_single_cert(chain.clone(), private.clone_key()).map_err(unusable(certificate))?;
        let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let client = client.map_err(Error::internal)?.with_root_certificates(roots);
        let client = client.with_client_auth_cert(chain, private).map_err(unusable(certificate))?;
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unusable(path))
}

fn unusable<E: std::fmt::Display>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::invalid(format!("cannot use {} for TLS: {cause}", path.display()))
}

impl Security {
    pub(crate) async fn accept(&self, socket: TcpStream) -> Result<Box<dyn Socket>> {
        socket.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.acceptor.accept(socket).await.map_err(tls_failure)?),
            None => Box::new(socket),
        })
    }

    pub(crate) async fn connect(&self, address: &str) -> Result<Box<dyn Socket>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let host = ServerName::try_from(host.to_owned()).map_err(Error::invalid)?;
        Ok(Box::new(tls.connector.connect(host, socket).await.map_err(tls_failure)?))
    }
}

/// rustls reports its own faults as invalid data. Others are the network's, and may pass.
pub(crate) fn tls_failure(error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::InvalidData => {
            refusal(format!("TLS failed: {error}; every node needs --tls-cert from the same authority"))
        }
        _ => error.into(),
    }
}
