//! `POST /api/sql`. The reply is JSON with one row a line, so that a client can stream it too.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use axum::body::{Body, to_bytes};
use axum::extract::{ConnectInfo, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use staffa_common::session::{MAX_PACKET_BYTES, Outcome, ResultColumn, Session};
use staffa_common::text::ColumnText;
use staffa_common::{DataType, Error, ErrorKind, Result};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::Services;
use crate::access::authenticate;
use crate::reply::{Failure, error_json};

/// The reply goes out in parts of about this size. An error within the first still gets its own status.
const PART_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    query: String,
    database: Option<String>,
    /// Allows several statements, whose replies follow one another.
    #[serde(default)]
    multiple: bool,
}

enum Part {
    More(Vec<u8>),
    Last(Vec<u8>),
}

pub(crate) async fn run(
    State(services): State<Arc<Services>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let user = authenticate(&services, &headers).await?;
    let body = to_bytes(body, MAX_PACKET_BYTES).await.map_err(|error| {
        Error::invalid(format!("cannot read the request, which may have up to {} MiB: {error}", MAX_PACKET_BYTES >> 20))
    })?;
    let query: Query = serde_json::from_slice(&body).map_err(|error| {
        Error::invalid(format!("the body must be JSON such as {{\"query\": \"SELECT 1\"}}: {error}"))
    })?;
    let mut session = services.sessions.open(services.sessions.next_connection_id(), &user, peer);
    let (sender, mut parts) = channel(1);
    tokio::spawn(async move {
        let last = tokio::select! {
            last = answer(session.as_mut(), &query, &sender) => last.map(Part::Last),
            () = sender.closed() => return,
        };
        drop(sender.send(last).await);
    });
    let body = match next_part(&mut parts).await? {
        Part::Last(whole) => Body::from(whole),
        Part::More(first) => Body::from_stream(stream::iter([Ok(first)]).chain(later_parts(parts))),
    };
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

async fn next_part(parts: &mut Receiver<Result<Part>>) -> Result<Part> {
    parts.recv().await.unwrap_or_else(|| Err(Error::internal("the query stopped unexpectedly")))
}

/// After an error, sends it on a line of its own and then breaks the connection, so that no client sees success.
fn later_parts(parts: Receiver<Result<Part>>) -> impl futures::Stream<Item = io::Result<Vec<u8>>> {
    enum Stage {
        Open(Receiver<Result<Part>>),
        Failed,
        Ended,
    }
    stream::unfold(Stage::Open(parts), async |stage| match stage {
        Stage::Open(mut parts) => Some(match next_part(&mut parts).await {
            Ok(Part::More(text)) => (Ok(text), Stage::Open(parts)),
            Ok(Part::Last(text)) => (Ok(text), Stage::Ended),
            Err(error) => {
                // A broken connection loses what hyper still buffers. These spaces push the message out first.
                let text = format!("\n{}\n{}", error_json(&error), " ".repeat(PART_BYTES));
                (Ok(text.into_bytes()), Stage::Failed)
            }
        }),
        Stage::Failed => Some((Err(io::Error::other("the query failed")), Stage::Ended)),
        Stage::Ended => None,
    })
}

/// Sends all of the reply but its last part, which it returns.
async fn answer(session: &mut dyn Session, query: &Query, sender: &Sender<Result<Part>>) -> Result<Vec<u8>> {
    if let Some(database) = &query.database {
        session.use_database(database).await?;
    }
    let mut reply = Reply { text: Vec::new(), sender };
    let (mut rest, mut number) = (Some(query.query.as_str()), 0);
    while let Some(statements) = rest {
        number += 1;
        let place = |error: Error| if number > 1 { error.at(format!("statement {number}")) } else { error };
        let killed = || place(Error::new(ErrorKind::Cancelled, "the connection was killed"));
        if session.killed().now_or_never().is_some() {
            return Err(killed());
        }
        // A killed statement ends by itself, and only it knows whether it committed.
        let outcome;
        (outcome, rest) = session.execute(statements, query.multiple).await.map_err(place)?;
        let is_done = matches!(outcome, Outcome::Done { .. });
        tokio::select! {
            written = reply.write(outcome) => written.map_err(place)?,
            () = session.killed(), if !is_done => return Err(killed()),
        }
    }
    Ok(reply.text)
}

struct Reply<'a> {
    text: Vec<u8>,
    sender: &'a Sender<Result<Part>>,
}

impl Reply<'_> {
    async fn write(&mut self, outcome: Outcome) -> Result<()> {
        match outcome {
            Outcome::Done { affected_rows, info } => {
                self.text.extend(json!({"affected_rows": affected_rows, "info": info}).to_string().bytes());
            }
            Outcome::NeedsFile { .. } => return Err(Error::unsupported("LOAD DATA LOCAL over HTTP")),
            Outcome::Rows { columns, mut batches } => {
                let describe =
                    |column: &ResultColumn| json!({"name": column.name, "type": column.data_type.to_string()});
                let described: serde_json::Value = columns.iter().map(describe).collect();
                self.text.extend(format!("{{\"columns\":{described},\"rows\":[").bytes());
                let mut opening: &[u8] = b"\n[";
                while let Some(batch) = batches.next().await.transpose()? {
                    let mut row = 0;
                    while row < batch.num_rows() {
                        row = self.write_rows(&columns, &batch, row, &mut opening);
                        self.send_if_full().await;
                    }
                }
                self.text.extend(b"\n]}");
            }
        }
        self.text.push(b'\n');
        Ok(())
    }

    async fn send_if_full(&mut self) {
        if self.text.len() >= PART_BYTES {
            // A client that has gone is noticed where the query is run.
            drop(self.sender.send(Ok(Part::More(std::mem::take(&mut self.text)))).await);
        }
    }

    /// Writes rows from `first` on until a part is full. Gives the next row.
    fn write_rows(
        &mut self,
        columns: &[ResultColumn],
        batch: &RecordBatch,
        first: usize,
        opening: &mut &[u8],
    ) -> usize {
        let arrays = batch.columns().iter().zip(columns);
        let fields: Vec<_> = arrays
            .map(|(array, column)| (array.logical_nulls(), ColumnText::new(array, column.data_type), column.data_type))
            .collect();
        let mut value = Vec::new();
        for row in first..batch.num_rows() {
            if self.text.len() >= PART_BYTES {
                return row;
            }
            self.text.extend_from_slice(std::mem::replace(opening, b",\n["));
            for (index, (nulls, values, data_type)) in fields.iter().enumerate() {
                if index > 0 {
                    self.text.push(b',');
                }
                if data_type.is_sketch() || nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    self.text.extend_from_slice(b"null");
                } else {
                    value.clear();
                    values.write(row, &mut value);
                    write_value(&value, *data_type, &mut self.text);
                }
            }
            self.text.push(b']');
        }
        batch.num_rows()
    }
}

fn write_value(value: &[u8], data_type: DataType, text: &mut Vec<u8>) {
    // Infinity and NaN, which end in a letter, are no JSON numbers.
    if (data_type.is_numeric() || data_type == DataType::Boolean) && value.last().is_some_and(u8::is_ascii_digit) {
        return text.extend_from_slice(value);
    }
    let string = match data_type {
        DataType::Varbinary(_) => BASE64_STANDARD.encode(value).into(),
        _ => String::from_utf8_lossy(value),
    };
    serde_json::to_writer(text, &string).expect("memory takes any string");
}
