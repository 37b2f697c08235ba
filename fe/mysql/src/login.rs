//! The handshake and `COM_CHANGE_USER`: both password plugins, and the switch between them.

use std::net::SocketAddr;

use bytes::{BufMut, BytesMut};
use mysql_common::constants::{CapabilityFlags, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthSwitchRequest, HandshakePacket};
use mysql_common::proto::MySerialize;
use rand::Rng;
use sha1::{Digest, Sha1};
use sha2::Sha256;
use staffa_common::password::PasswordHash;
use staffa_common::session::{MYSQL_VERSION, Session, SessionFactory};

use crate::columns::UTF8MB4;
use crate::commands::status_of;
use crate::failure::{BAD_HANDSHAKE, LOGIN_DENIED, Result, field, utf8};
use crate::input::Input;
use crate::output::Output;

const MAX_LOGIN_PACKET_BYTES: usize = 64 << 10;
const PROTOCOL_VERSION: u8 = 10;
const NONCE_BYTES: usize = 20;
/// Tells a `caching_sha2_password` client that its proof was enough, so the password itself is never sent.
const FAST_LOGIN_SUCCEEDED: [u8; 2] = [1, 3];

const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_LONG_PASSWORD
    .union(CapabilityFlags::CLIENT_FOUND_ROWS)
    .union(CapabilityFlags::CLIENT_LONG_FLAG)
    .union(CapabilityFlags::CLIENT_CONNECT_WITH_DB)
    .union(CapabilityFlags::CLIENT_LOCAL_FILES)
    .union(CapabilityFlags::CLIENT_PROTOCOL_41)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_MULTI_STATEMENTS)
    .union(CapabilityFlags::CLIENT_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PS_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA)
    .union(CapabilityFlags::CLIENT_DEPRECATE_EOF);

#[derive(Clone, Copy, PartialEq)]
enum Plugin {
    Native,
    CachingSha2,
}

impl Plugin {
    fn name(self) -> &'static [u8] {
        match self {
            Self::Native => b"mysql_native_password",
            Self::CachingSha2 => b"caching_sha2_password",
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        // Clients older than plugins name none.
        let name = if name.is_empty() { Self::Native.name() } else { name };
        [Self::Native, Self::CachingSha2].into_iter().find(|plugin| plugin.name() == name)
    }

    fn accepts(self, proof: &[u8], nonce: &[u8], password: &PasswordHash) -> bool {
        match self {
            _ if is_blank(proof) => password.matches(b""),
            Self::Native => unmasks::<Sha1>(proof, [nonce, &password.double_sha1], &password.double_sha1),
            Self::CachingSha2 => unmasks::<Sha256>(proof, [&password.double_sha256, nonce], &password.double_sha256),
        }
    }
}

/// How clients say that they have no password.
fn is_blank(proof: &[u8]) -> bool {
    matches!(proof, [] | [0])
}

/// A proof is the password's hash, masked by a hash of the nonce and the stored double hash.
fn unmasks<D: Digest>(proof: &[u8], mask_parts: [&[u8]; 2], double_hash: &[u8]) -> bool {
    let mask = D::digest(mask_parts.concat());
    let hash: Vec<u8> = proof.iter().zip(&mask).map(|(proof, mask)| proof ^ mask).collect();
    proof.len() == mask.len() && D::digest(hash)[..] == *double_hash
}

struct Credentials<'a> {
    user: &'a [u8],
    proof: &'a [u8],
    database: &'a [u8],
    plugin: &'a [u8],
}

/// What a connection keeps from its handshake.
pub struct Login<'a> {
    sessions: &'a dyn SessionFactory,
    connection_id: u32,
    peer: SocketAddr,
    /// Ends with a zero byte, as it is sent.
    nonce: [u8; NONCE_BYTES + 1],
    pub capabilities: CapabilityFlags,
}

impl<'a> Login<'a> {
    pub fn new(sessions: &'a dyn SessionFactory, peer: SocketAddr) -> Self {
        // Some drivers hold the nonce as text.
        let mut nonce = [0; NONCE_BYTES + 1];
        nonce[..NONCE_BYTES].fill_with(|| rand::rng().random_range(b'%'..=b'~'));
        Self { sessions, connection_id: sessions.next_connection_id(), peer, nonce, capabilities: CAPABILITIES }
    }

    pub async fn handshake(&mut self, input: &mut Input, output: &mut Output) -> Result<Box<dyn Session>> {
        let (nonce_start, nonce_end) = self.nonce.split_first_chunk().expect("the nonce has over 8 bytes");
        let greeting = HandshakePacket::new(
            PROTOCOL_VERSION,
            MYSQL_VERSION.as_bytes(),
            self.connection_id,
            *nonce_start,
            Some(nonce_end),
            CAPABILITIES,
            UTF8MB4,
            StatusFlags::SERVER_STATUS_AUTOCOMMIT,
            Some(Plugin::Native.name()),
        );
        output.packet(|payload| greeting.serialize(payload));
        let response = exchange(input, output).await?;

        let mut fields = ParseBuf(&response);
        let asked = CapabilityFlags::from_bits_truncate(field(fields.checked_eat_u32_le(), "capabilities")?);
        if !asked.contains(CapabilityFlags::CLIENT_PROTOCOL_41 | CapabilityFlags::CLIENT_SECURE_CONNECTION) {
            return Err(BAD_HANDSHAKE.because("clients older than MySQL 4.1 are not supported"));
        }
        field(fields.checked_eat(28), "user")?; // packet size, collation and filler
        if asked.contains(CapabilityFlags::CLIENT_SSL) && fields.is_empty() {
            return Err(BAD_HANDSHAKE.because("TLS is not supported"));
        }
        self.capabilities &= asked;
        output.deprecate_eof = asked.contains(CapabilityFlags::CLIENT_DEPRECATE_EOF);

        let user = fields.eat_null_str();
        let long_proof = asked.contains(CapabilityFlags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);
        let proof = if long_proof { fields.checked_eat_lenenc_str() } else { fields.checked_eat_u8_str() };
        let proof = field(proof, "password")?;
        let database = self.optional(CapabilityFlags::CLIENT_CONNECT_WITH_DB, &mut fields);
        let plugin = self.optional(CapabilityFlags::CLIENT_PLUGIN_AUTH, &mut fields);
        self.admit(Credentials { user, proof, database, plugin }, input, output).await
    }

    pub async fn change_user(&self, body: &[u8], input: &mut Input, output: &mut Output) -> Result<Box<dyn Session>> {
        let mut fields = ParseBuf(body);
        let user = fields.eat_null_str();
        let proof = field(fields.checked_eat_u8_str(), "password")?;
        let database = fields.eat_null_str();
        fields.checked_skip(2); // collation
        let plugin = self.optional(CapabilityFlags::CLIENT_PLUGIN_AUTH, &mut fields);
        self.admit(Credentials { user, proof, database, plugin }, input, output).await
    }

    fn optional<'b>(&self, capability: CapabilityFlags, fields: &mut ParseBuf<'b>) -> &'b [u8] {
        if self.capabilities.contains(capability) { fields.eat_null_str() } else { b"" }
    }

    async fn admit(&self, given: Credentials<'_>, input: &mut Input, output: &mut Output) -> Result<Box<dyn Session>> {
        let user = utf8(given.user, "user name")?;
        let switched;
        let (plugin, proof) = match Plugin::named(given.plugin) {
            Some(plugin) if plugin == Plugin::Native || !given.proof.is_empty() => (plugin, given.proof),
            // A client that prefers another plugin than the greeting's sends no proof until it is asked.
            preferred => {
                let plugin = preferred.unwrap_or(Plugin::Native);
                output.packet(|payload| AuthSwitchRequest::new(plugin.name(), &self.nonce[..]).serialize(payload));
                switched = exchange(input, output).await?;
                (plugin, &switched[..])
            }
        };
        let nonce = &self.nonce[..NONCE_BYTES];
        if !self.sessions.password_of(user).await?.is_some_and(|password| plugin.accepts(proof, nonce, &password)) {
            let (host, used) = (self.peer.ip(), if is_blank(proof) { "NO" } else { "YES" });
            return Err(
                LOGIN_DENIED.because(format!("Access denied for user '{user}'@'{host}' (using password: {used})"))
            );
        }
        let mut session = self.sessions.open(self.connection_id, user, self.peer);
        if !given.database.is_empty() {
            session.use_database(utf8(given.database, "database name")?).await?;
        }
        if plugin == Plugin::CachingSha2 && !is_blank(proof) {
            output.packet(|payload| payload.put_slice(&FAST_LOGIN_SUCCEEDED));
        }
        output.ok(status_of(&*session));
        output.flush().await?;
        Ok(session)
    }
}

async fn exchange(input: &mut Input, output: &mut Output) -> Result<BytesMut> {
    output.flush().await?;
    input.packet(&mut output.sequence, MAX_LOGIN_PACKET_BYTES).await
}
