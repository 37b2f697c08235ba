//! A client that sends exactly the bytes it is told to, and checks the numbering of what comes back.

use std::time::Duration;

use bytes::BytesMut;
use mysql_common::constants::{CapabilityFlags, Command};
use mysql_common::io::ParseBuf;
use mysql_common::packets::HandshakePacket;
use mysql_common::proto::codec::packet_to_chunks;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::mock::Mock;

pub const FRAME_BYTES: usize = 0xFF_FFFF;
pub const NATIVE: &str = "mysql_native_password";
pub const OK: [u8; 7] = [0, 0, 0, 2, 0, 0, 0];
pub const EOF: [u8; 5] = [0xFE, 0, 0, 2, 0];
/// Without `CLIENT_DEPRECATE_EOF`, which the driver covers, and without multi-statements.
pub const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_PROTOCOL_41
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH);

pub struct Raw {
    socket: BufReader<TcpStream>,
    pub sequence: u8,
    pub nonce: Vec<u8>,
}

pub fn frames(sequence: u8, mut payload: &[u8]) -> (Vec<u8>, u8) {
    let mut bytes = BytesMut::new();
    let next = packet_to_chunks(sequence, &mut payload, &mut bytes);
    (bytes.into(), next)
}

pub fn login_packet(capabilities: CapabilityFlags, user: &str, proof: &[u8], plugin: &str) -> Vec<u8> {
    let flags = capabilities.bits().to_le_bytes();
    [&flags[..], &[0; 28], user.as_bytes(), &[0, proof.len() as u8], proof, plugin.as_bytes(), &[0]].concat()
}

pub fn error_code(packet: &[u8]) -> Option<u16> {
    (packet.first() == Some(&0xFF)).then(|| u16::from_le_bytes([packet[1], packet[2]]))
}

impl Raw {
    pub async fn greeted(mock: &Mock) -> Self {
        let socket = TcpStream::connect(mock.address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut client = Self { socket: BufReader::new(socket), sequence: 0, nonce: Vec::new() };
        let packet = client.read().await;
        let greeting: HandshakePacket = ParseBuf(&packet).parse(()).unwrap();
        assert_eq!(greeting.auth_plugin_name_ref(), Some(NATIVE.as_bytes()));
        client.nonce = greeting.nonce();
        client
    }

    pub async fn logged_in(mock: &Mock) -> Self {
        Self::logged_in_with(mock, CAPABILITIES).await
    }

    pub async fn logged_in_with(mock: &Mock, capabilities: CapabilityFlags) -> Self {
        let mut client = Self::greeted(mock).await;
        client.send(&login_packet(capabilities, "root", b"", NATIVE)).await;
        assert_eq!(client.read().await, OK);
        client
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).await.unwrap();
    }

    pub async fn send(&mut self, payload: &[u8]) {
        let bytes;
        (bytes, self.sequence) = frames(self.sequence, payload);
        self.write(&bytes).await;
    }

    pub async fn command(&mut self, command: Command, body: impl AsRef<[u8]>) {
        self.sequence = 0;
        self.send(&[&[command as u8], body.as_ref()].concat()).await;
    }

    /// Sends a command and reads the first packet of its reply.
    pub async fn ask(&mut self, command: Command, body: impl AsRef<[u8]>) -> Vec<u8> {
        self.command(command, body).await;
        self.read().await
    }

    pub async fn frame(&mut self) -> Vec<u8> {
        let header = self.socket.read_u32_le().await.unwrap();
        assert_eq!((header >> 24) as u8, self.sequence);
        self.sequence = self.sequence.wrapping_add(1);
        let mut frame = vec![0; header as usize & FRAME_BYTES];
        self.socket.read_exact(&mut frame).await.unwrap();
        frame
    }

    pub async fn read(&mut self) -> Vec<u8> {
        tokio::time::timeout(Duration::from_secs(60), self.frame()).await.expect("no reply")
    }

    /// The packets before the next EOF or error packet, and that packet.
    pub async fn list(&mut self) -> (Vec<Vec<u8>>, Vec<u8>) {
        let mut items = Vec::new();
        loop {
            match self.read().await {
                end if matches!(end[0], 0xFE | 0xFF) => return (items, end),
                item => items.push(item),
            }
        }
    }

    pub async fn prepare(&mut self, sql: &str) -> [u8; 4] {
        let reply = self.ask(Command::COM_STMT_PREPARE, sql).await;
        assert_eq!(reply[0], 0);
        for count in [&reply[7..9], &reply[5..7]].map(|count| usize::from(count[0])) {
            if count > 0 {
                assert_eq!(self.list().await.0.len(), count);
            }
        }
        reply[1..5].try_into().unwrap()
    }

    pub async fn stop_writing(&mut self) {
        self.socket.shutdown().await.unwrap();
    }

    /// Everything that the server sends until it closes the connection.
    pub async fn rest(mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        tokio::time::timeout(Duration::from_secs(60), self.socket.read_to_end(&mut rest)).await.unwrap().unwrap();
        rest
    }

    pub async fn expect_farewell(mut self, code: u16) {
        assert_eq!(error_code(&self.read().await), Some(code));
        assert_eq!(self.rest().await, b"");
    }
}
