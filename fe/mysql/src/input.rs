//! Reads packets from a client, joining frames and holding each packet to a limit.

use bytes::{Buf, BytesMut};
use tokio::io::AsyncReadExt;
use tokio::net::tcp::OwnedReadHalf;

use crate::failure::{Failure, OUT_OF_ORDER, PACKET_TOO_LARGE, Result};
use crate::{HEADER_BYTES, MAX_FRAME_BYTES};

const READ_BYTES: usize = 4 << 10;
/// How much of a client's later commands is read while one runs, in order to notice that it left.
const READ_AHEAD_BYTES: usize = 1 << 20;

pub struct Input {
    socket: OwnedReadHalf,
    buffer: BytesMut,
}

impl Input {
    pub fn new(socket: OwnedReadHalf) -> Self {
        Self { socket, buffer: BytesMut::new() }
    }

    /// Reads the packet numbered `sequence`, and leaves there the number of the reply.
    /// After a failure the stream has lost its framing.
    pub async fn packet(&mut self, sequence: &mut u8, limit_bytes: usize) -> Result<BytesMut> {
        let mut packet = BytesMut::new();
        loop {
            self.fill(HEADER_BYTES).await?;
            let length = self.buffer.get_uint_le(3) as usize;
            let number = self.buffer.get_u8();
            let expected = std::mem::replace(sequence, number.wrapping_add(1));
            if number != expected {
                return Err(OUT_OF_ORDER.because(format_args!("got packet number {number}, expected {expected}")));
            }
            if packet.len() + length > limit_bytes {
                return Err(PACKET_TOO_LARGE.because(format_args!("got a packet of more than {limit_bytes} bytes")));
            }
            self.fill(length).await?;
            packet.unsplit(self.buffer.split_to(length));
            if length > READ_AHEAD_BYTES {
                // Otherwise an idle connection would keep the memory of its largest packet.
                self.buffer = BytesMut::from(&self.buffer[..]);
            }
            if length < MAX_FRAME_BYTES {
                return Ok(packet);
            }
        }
    }

    /// Resolves when the client has gone. What it sent meanwhile is kept for `packet`.
    pub async fn disconnected(&mut self) {
        if self.fill(READ_AHEAD_BYTES).await.is_ok() {
            std::future::pending().await
        }
    }

    /// Drops whatever the client still sends, until it closes.
    pub async fn discard(&mut self) {
        let _ = tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await;
    }

    /// The buffer grows with the bytes that arrive, not with the length that a header claims.
    async fn fill(&mut self, bytes: usize) -> Result<()> {
        while self.buffer.len() < bytes {
            self.buffer.reserve(READ_BYTES);
            if !matches!(self.socket.read_buf(&mut self.buffer).await, Ok(1..)) {
                return Err(Failure::Disconnected);
            }
        }
        Ok(())
    }
}
