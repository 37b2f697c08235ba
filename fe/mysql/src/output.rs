//! Frames replies in one reused buffer, so that a small reply is one write.

use std::time::Duration;

use bytes::BufMut;
use mysql_common::constants::StatusFlags;
use mysql_common::io::BufMutExt;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::OwnedWriteHalf;

use crate::failure::{Code, Failure, Result};
use crate::{HEADER_BYTES, MAX_FRAME_BYTES};

const FLUSH_BYTES: usize = 64 << 10;
/// A client that stops reading must not hold its query's memory and snapshot for ever.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);
const OK_HEADER: u8 = 0x00;
const EOF_HEADER: u8 = 0xFE;
const ERROR_HEADER: u8 = 0xFF;

pub struct Output {
    socket: OwnedWriteHalf,
    buffer: Vec<u8>,
    /// The end of the last whole packet. A panic can leave part of one after it.
    framed_bytes: usize,
    /// The number of the next packet, in either direction.
    pub sequence: u8,
    /// The client takes OK packets in place of EOF packets.
    pub deprecate_eof: bool,
}

impl Output {
    pub fn new(socket: OwnedWriteHalf) -> Self {
        Self { socket, buffer: Vec::new(), framed_bytes: 0, sequence: 0, deprecate_eof: false }
    }

    /// Adds a packet whose payload `write` appends.
    #[inline]
    pub fn packet(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.framed_bytes;
        self.buffer.truncate(start);
        self.buffer.extend_from_slice(&[0; HEADER_BYTES]);
        write(&mut self.buffer);
        let length = self.buffer.len() - start - HEADER_BYTES;
        if length < MAX_FRAME_BYTES {
            let header = self.next_header(length);
            self.buffer[start..start + HEADER_BYTES].copy_from_slice(&header);
        } else {
            self.split_into_frames(start);
        }
        self.framed_bytes = self.buffer.len();
    }

    /// The last frame is always short, so it is empty after an exact multiple.
    #[cold]
    fn split_into_frames(&mut self, start: usize) {
        let packet = self.buffer.split_off(start);
        let frames = packet[HEADER_BYTES..].chunks_exact(MAX_FRAME_BYTES);
        let last = frames.remainder();
        for frame in frames.chain([last]) {
            let header = self.next_header(frame.len());
            self.buffer.extend_from_slice(&header);
            self.buffer.extend_from_slice(frame);
        }
    }

    fn next_header(&mut self, length: usize) -> [u8; HEADER_BYTES] {
        let header = length as u32 | u32::from(self.sequence) << 24;
        self.sequence = self.sequence.wrapping_add(1);
        header.to_le_bytes()
    }

    pub fn ok(&mut self, status: StatusFlags) {
        self.done(0, "", status);
    }

    pub fn done(&mut self, affected_rows: u64, info: &str, status: StatusFlags) {
        self.ok_packet(OK_HEADER, affected_rows, info, status);
    }

    fn ok_packet(&mut self, header: u8, affected_rows: u64, info: &str, status: StatusFlags) {
        self.packet(|payload| {
            payload.put_u8(header);
            payload.put_lenenc_int(affected_rows);
            payload.put_lenenc_int(0); // last insert id
            payload.put_u16_le(status.bits());
            payload.put_u16_le(0); // warnings
            if !info.is_empty() {
                payload.put_lenenc_str(info.as_bytes());
            }
        });
    }

    /// Ends a list of rows, or a reply that has nothing after its columns.
    pub fn end(&mut self, status: StatusFlags) {
        if self.deprecate_eof {
            self.ok_packet(EOF_HEADER, 0, "", status);
        } else {
            self.separator(status);
        }
    }

    /// Follows column definitions, for the clients that expect it.
    pub fn separator(&mut self, status: StatusFlags) {
        if !self.deprecate_eof {
            self.packet(|payload| {
                payload.put_u8(EOF_HEADER);
                payload.put_u16_le(0); // warnings
                payload.put_u16_le(status.bits());
            });
        }
    }

    pub fn error(&mut self, Code(number, state): Code, message: &str) {
        self.packet(|payload| {
            payload.put_u8(ERROR_HEADER);
            payload.put_u16_le(number);
            payload.put_u8(b'#');
            payload.put_slice(state);
            payload.put_slice(message.as_bytes());
        });
    }

    pub fn is_full(&self) -> bool {
        self.framed_bytes >= FLUSH_BYTES
    }

    pub async fn flush(&mut self) -> Result<()> {
        let mut unsent = &self.buffer[..self.framed_bytes];
        // Most replies fit the socket's buffer, and need no timer.
        unsent = &unsent[self.socket.try_write(unsent).unwrap_or(0)..];
        while !unsent.is_empty() {
            match tokio::time::timeout(WRITE_TIMEOUT, self.socket.write(unsent)).await {
                Ok(Ok(sent @ 1..)) => unsent = &unsent[sent..],
                _ => return Err(Failure::Disconnected),
            }
        }
        self.framed_bytes = 0;
        self.buffer.clear();
        self.buffer.shrink_to(4 * FLUSH_BYTES);
        Ok(())
    }
}
