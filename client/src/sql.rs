//! `staffa sql`.

use std::io::{self, BufWriter, IsTerminal, Write};

use staffa_common::{Error, Result};

use crate::query::Event;
use crate::{QueryResult, SqlArguments};

/// Prints tables on a terminal, and elsewhere tab-separated rows as they arrive.
pub fn sql(arguments: SqlArguments) -> Result<()> {
    let connection = arguments.server.connection()?;
    let statements = match arguments.execute {
        Some(statements) => statements,
        None => io::read_to_string(io::stdin()).map_err(|error| Error::from(error).at("standard input"))?,
    };
    let is_terminal = io::stdout().is_terminal();
    let mut output = BufWriter::new(io::stdout().lock());
    let (mut result, mut reader_left) = (None, false);
    let outcome = connection.stream(&statements, arguments.database.as_deref(), true, |event| {
        let written = match event {
            event if is_terminal => match (QueryResult::gather(&mut result, event), &result) {
                (true, Some(result)) => writeln!(output, "{result}").and_then(|()| output.flush()),
                _ => Ok(()),
            },
            Event::Columns(columns) => write_row(&mut output, columns.iter().map(|column| column.name.as_str())),
            Event::Row(row) => write_row(&mut output, row.iter().map(|value| value.as_deref().unwrap_or("NULL"))),
            Event::EndOfRows | Event::Done { .. } => output.flush(),
        };
        reader_left = written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        Ok(written?)
    });
    // As after `| head`, which is no fault.
    if reader_left { Ok(()) } else { outcome }
}

/// Escapes as the `mysql` client does in batch mode.
fn write_row<'a>(output: &mut impl Write, values: impl Iterator<Item = &'a str>) -> io::Result<()> {
    for (index, value) in values.enumerate() {
        if index > 0 {
            output.write_all(b"\t")?;
        }
        for byte in value.bytes() {
            match byte {
                b'\t' => output.write_all(br"\t")?,
                b'\n' => output.write_all(br"\n")?,
                b'\0' => output.write_all(br"\0")?,
                b'\\' => output.write_all(br"\\")?,
                _ => output.write_all(&[byte])?,
            }
        }
    }
    output.write_all(b"\n")
}
