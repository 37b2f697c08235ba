//! Arrow's IPC stream and file formats.
//!
//! The library allocates whatever length a message claims, so each message is measured before the library sees it.

use std::io::{self, Read};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::root_as_message;
use staffa_common::schema::TableSchema;
use staffa_common::{Error, ErrorKind, Result};

use crate::MAX_ROW_BYTES;
use crate::reader::{Batches, ReadOptions};
use crate::typed::Binding;

/// Of one message, and of its buffers once they are decompressed.
const MAX_BATCH_BYTES: u64 = 1 << 30;
const MAX_BATCH_ROWS: u64 = 1 << 26;
const FILE_MAGIC: &[u8] = b"ARROW1\0\0";
const CONTINUATION: [u8; 4] = [0xff; 4];

struct Stream<R> {
    input: R,
    decoder: StreamDecoder,
    /// What the decoder has yet to take of the last message.
    unread: Buffer,
    /// A file is a stream with a footer, which only repeats it.
    is_file: bool,
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read the Arrow data: {cause}"))
}

fn check_size(claimed: u64, limit: u64, unit: &str) -> Result<()> {
    match claimed > limit {
        true => Err(Error::new(ErrorKind::LimitExceeded, format!("an Arrow batch may have at most {limit} {unit}"))),
        false => Ok(()),
    }
}

pub(crate) fn read_arrow<'a>(
    input: impl Read + 'a,
    table: Arc<TableSchema>,
    options: &ReadOptions,
) -> Result<Batches<'a>> {
    let mut stream = Stream { input, decoder: StreamDecoder::new(), unread: Buffer::default(), is_file: false };
    let first = stream.next_batch()?;
    let Some(schema) = stream.decoder.schema() else { return Ok(Box::new(std::iter::empty())) };
    let binding = Binding::new(&schema, "Arrow", table, options)?;
    let (wanted, max_rows, has_more) = (binding.wanted.clone(), binding.max_rows(), first.is_some());
    let rest = std::iter::from_fn(move || has_more.then(|| stream.next_batch().transpose()).flatten());
    let pieces = first.map(Ok).into_iter().chain(rest).flat_map(move |batch| {
        let pieces = |batch: RecordBatch| {
            let piece = |start| Ok(batch.slice(start, max_rows.min(batch.num_rows() - start)));
            (0..batch.num_rows()).step_by(max_rows).map(piece).collect()
        };
        batch.and_then(|batch| Ok(batch.project(&wanted)?)).map_or_else(|error| vec![Err(error)], pieces)
    });
    Ok(Box::new(binding.convert(pieces)))
}

impl<R: Read> Stream<R> {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.decoder.decode(&mut self.unread).map_err(unreadable)? {
                return Ok(Some(batch));
            }
            let Some(message) = self.next_message()? else { break };
            self.unread = message;
        }
        // The decoder finishes a message that has no body only when more bytes follow.
        let last = self.decoder.decode(&mut Buffer::from([CONTINUATION, [0; 4]].concat())).map_err(unreadable)?;
        last.filter(|batch| batch.num_rows() > 0).map_or(Ok(None), |_| Err(unreadable("a batch has rows and no data")))
    }

    fn append(&mut self, message: &mut Vec<u8>, length: u64) -> Result<()> {
        match self.input.by_ref().take(length).read_to_end(message)? as u64 == length {
            true => Ok(()),
            false => Err(unreadable("it ends in the middle of a message")),
        }
    }

    fn next_message(&mut self) -> Result<Option<Buffer>> {
        let mut message = Vec::new();
        self.input.by_ref().take(8).read_to_end(&mut message)?;
        self.is_file |= message == FILE_MAGIC;
        // A file's magic may be padded with zeros.
        while self.is_file && (message == FILE_MAGIC || message == [0; 8]) {
            message.clear();
            self.append(&mut message, 8)?;
        }
        let length = match message.as_chunks::<4>() {
            ([], []) if !self.is_file => return Ok(None),
            ([CONTINUATION, length], []) => u32::from_le_bytes(*length),
            _ => return Err(unreadable("it is no whole IPC stream or file")),
        };
        if length == 0 {
            let has_more = io::copy(&mut self.input, &mut io::sink())? > 0;
            return if has_more && !self.is_file { Err(unreadable("bytes follow its end")) } else { Ok(None) };
        }
        check_size(length.into(), MAX_ROW_BYTES as u64, "bytes in its header")?;
        self.append(&mut message, length.into())?;
        let header = message[8..].to_vec();
        let header = root_as_message(&header).map_err(unreadable)?;
        check_size(header.bodyLength() as u64, MAX_BATCH_BYTES, "bytes")?;
        self.append(&mut message, header.bodyLength() as u64)?;
        let dictionary = || header.header_as_dictionary_batch()?.data();
        if let Some(batch) = header.header_as_record_batch().or_else(dictionary) {
            let lengths = batch.nodes().into_iter().flatten().map(|node| node.length() as u64);
            check_size(lengths.fold(batch.length() as u64, u64::max), MAX_BATCH_ROWS, "rows")?;
            let body = &message[8 + length as usize..];
            let compressed = batch.buffers().filter(|_| batch.compression().is_some()).into_iter().flatten();
            let starts = compressed
                .filter(|buffer| buffer.length() > 0)
                .filter_map(|buffer| body.get(buffer.offset() as usize..));
            let sizes = starts.filter_map(|start| Some(i64::from_le_bytes(*start.first_chunk()?).max(0) as u64));
            check_size(sizes.fold(0, u64::saturating_add), MAX_BATCH_BYTES, "bytes")?;
        }
        Ok(Some(message.into()))
    }
}
