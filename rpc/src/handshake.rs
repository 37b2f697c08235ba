//! The first bytes of every connection between nodes.
//!
//! 1. Each side sends `STFR`, its protocol version and a random challenge. This part never changes.
//! 2. The caller sends an HMAC of both challenges under the cluster secret, and says who it is.
//! 3. The called node answers in kind, or with the reason why it refuses.
//!
//! The caller proves the secret first, so a stranger who connects learns nothing to guess it from.

use ring::hmac;
use ring::rand::{SystemRandom, generate};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::security::{Socket, tls_failure};
use crate::{decode, encode};

/// Rises whenever a message between nodes changes.
pub const PROTOCOL_VERSION: u32 = 1;
const MAGIC: [u8; 4] = *b"STFR";
/// The first byte of a TLS alert, and of a TLS handshake.
const TLS_RECORDS: [u8; 2] = [21, 22];

type Challenge = [u8; 32];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Introduction {
    pub node: NodeId,
    /// `None` until the node has joined one.
    pub cluster: Option<u128>,
    pub address: Option<String>,
    /// The node that a caller expects to find.
    pub wants: Option<NodeId>,
}

/// The challenges of the caller and of the called node, under the secret.
pub(crate) struct Handshake<'a> {
    socket: &'a mut dyn Socket,
    key: hmac::Key,
    own: Challenge,
    theirs: Challenge,
}

pub(crate) fn refusal(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::AccessDenied, reason)
}

impl<'a> Handshake<'a> {
    pub async fn begin(socket: &'a mut dyn Socket, secret: &[u8]) -> Result<Self> {
        let own: Challenge = generate(&SystemRandom::new()).map_err(Error::internal)?.expose();
        socket.write_all(&[&MAGIC[..], &PROTOCOL_VERSION.to_be_bytes(), &own].concat()).await?;
        socket.flush().await?;
        let (mut magic, mut theirs) = ([0; 4], Challenge::default());
        socket.read_exact(&mut magic).await.map_err(tls_failure)?;
        if TLS_RECORDS.contains(&magic[0]) {
            return Err(refusal("the other node uses TLS and this one does not; see --tls-cert"));
        }
        if magic != MAGIC {
            return Err(refusal("the other side is not the RPC port of a Staffa node"));
        }
        let version = socket.read_u32().await?;
        socket.read_exact(&mut theirs).await?;
        if version != PROTOCOL_VERSION {
            return Err(refusal(format!(
                "incompatible version: the other node speaks cluster protocol {version}, and this one {PROTOCOL_VERSION}"
            )));
        }
        Ok(Self { socket, key: hmac::Key::new(hmac::HMAC_SHA256, secret), own, theirs })
    }

    pub async fn call(mut self, own: &Introduction) -> Result<Introduction> {
        let proof = hmac::sign(&self.key, &self.transcript(b"caller", true));
        self.send(&(proof.as_ref(), own)).await?;
        let (proof, theirs) = self.receive::<Result<(Vec<u8>, Introduction)>>().await??;
        self.verify(b"called", &proof).map(|()| theirs)
    }

    /// `admit` sees only callers that proved the secret.
    pub async fn answer(
        mut self,
        own: &Introduction,
        admit: impl FnOnce(&Introduction) -> Result<()>,
    ) -> Result<NodeId> {
        let (proof, theirs): (Vec<u8>, Introduction) = self.receive().await?;
        let verdict = self.verify(b"caller", &proof).and_then(|()| admit(&theirs));
        let proof = hmac::sign(&self.key, &self.transcript(b"called", true));
        self.send(&verdict.clone().map(|()| (proof.as_ref(), own))).await?;
        verdict.map(|()| theirs.node)
    }

    /// The role keeps one side's proof from serving as the other's.
    fn transcript(&self, role: &[u8], is_own: bool) -> Vec<u8> {
        if is_own { [role, &self.own, &self.theirs] } else { [role, &self.theirs, &self.own] }.concat()
    }

    fn verify(&self, role: &[u8], proof: &[u8]) -> Result<()> {
        hmac::verify(&self.key, &self.transcript(role, false), proof)
            .map_err(|_| refusal("the nodes have different cluster secrets; see --cluster-secret-file"))
    }

    async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let bytes = encode(message)?;
        let length = u16::try_from(bytes.len()).map_err(|_| Error::invalid("the advertised address is too long"))?;
        self.socket.write_all(&[&length.to_be_bytes()[..], &bytes].concat()).await?;
        Ok(self.socket.flush().await?)
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut bytes = vec![0; self.socket.read_u16().await?.into()];
        self.socket.read_exact(&mut bytes).await?;
        decode(&bytes)
    }
}
