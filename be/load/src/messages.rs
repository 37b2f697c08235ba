//! Reads messages that each hold whole rows, so that a quote or a brace left open spoils no other.

use std::sync::Arc;

use staffa_common::schema::TableSchema;
use staffa_common::{Error, Result};

use crate::MAX_ROW_BYTES;
use crate::chunks::{BYTE_ORDER_MARK, CHUNK_BYTES, Chunk, Cut, Cutter};
use crate::json::JsonCutter;
use crate::parallel::map_in_order;
use crate::reader::{Batches, Converter, Format, ReadOptions, csv_converter, json_converter};

/// A rejection's place is its message's place in `messages`.
pub fn read_messages<'a>(
    messages: impl Iterator<Item = &'a [u8]> + 'a,
    schema: Arc<TableSchema>,
    options: ReadOptions,
) -> Result<Batches<'a>> {
    let format = options.format.clone();
    let Converter { max_rows, convert } = match format.clone() {
        Format::Csv { dialect, skip_lines: 0, has_names: false } if options.compression.is_none() => {
            dialect.check()?;
            csv_converter(dialect, None, schema, options)?
        }
        Format::Json { .. } if options.compression.is_none() => json_converter(schema, options)?,
        _ => return Err(Error::unsupported("a message that is not plain CSV or JSON")),
    };
    let (mut messages, mut messages_before) = (messages.peekable(), 0);
    let chunks = std::iter::from_fn(move || {
        messages.peek()?;
        let (mut chunk, mut first_lines) = (Chunk { text: Vec::new(), first_line: 1, cut: Cut::default() }, Vec::new());
        while let Some(message) = messages.next_if(|_| chunk.text.len() < CHUNK_BYTES && chunk.cut.rows < max_rows) {
            first_lines.push(1 + chunk.cut.lines);
            append(&mut chunk, message, &format);
        }
        messages_before += first_lines.len();
        Some(Ok((chunk, messages_before - first_lines.len(), first_lines)))
    });
    Ok(Box::new(map_in_order(chunks, move |(chunk, first_message, first_lines)| {
        let mut rows = convert(chunk)?;
        let rejected = rows.rejections.0.iter_mut().map(|rejection| &mut rejection.place);
        for place in rows.places.numbers.iter_mut().chain(rejected) {
            *place = (first_message + first_lines.partition_point(|line| *line <= *place) - 1) as u64;
        }
        Ok(rows)
    })))
}

/// Every message takes at least one line.
fn append(chunk: &mut Chunk, message: &[u8], format: &Format) {
    let (start, line) = (chunk.text.len(), 1 + chunk.cut.lines);
    let delimiter = if let Format::Csv { dialect, .. } = format { &dialect.row_delimiter[..] } else { b"\n" };
    chunk.text.extend_from_slice(message.strip_prefix(BYTE_ORDER_MARK).unwrap_or(message));
    chunk.text.extend_from_slice(delimiter);
    let text = &chunk.text[start..];
    let cut = match format {
        _ if message.len() > MAX_ROW_BYTES => {
            Err(Error::invalid(format!("it is over {} MiB long", MAX_ROW_BYTES >> 20)))
        }
        // It is not the last text, so a row that swallows the delimiter stays uncut.
        Format::Csv { dialect, .. } => dialect.cut(text, line, false, usize::MAX),
        _ => JsonCutter::new(matches!(format, Format::Json { by_line: true })).cut(text, line, true, usize::MAX),
    };
    let unclosed = || Error::invalid("a quote or an escape is left open at its end");
    match cut.and_then(|cut| Some(cut).filter(|cut| cut.length == text.len()).ok_or_else(unclosed)) {
        Ok(Cut { lines, rows, objects, .. }) => {
            chunk.cut.objects.extend(objects.into_iter().map(|(at, line)| (start + at.start..start + at.end, line)));
            chunk.cut.lines += lines;
            chunk.cut.rows += rows;
        }
        Err(error) => {
            chunk.text.truncate(start);
            chunk.text.extend_from_slice(delimiter);
            chunk.cut.rejections.add_outer(line, message, error.message);
            chunk.cut.lines += 1;
        }
    }
}
