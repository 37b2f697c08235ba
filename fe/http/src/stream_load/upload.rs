//! Carries a request's body to the thread that parses it, and the parsed rows back.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use bytes::{Buf, Bytes};
use futures::StreamExt;
use staffa_common::schema::TableSchema;
use staffa_common::{Error, Result};
use staffa_load::{ReadOptions, Rows};
use tokio::sync::mpsc::{Receiver, Sender, channel};

/// How long a refused client may be silent before its connection is closed.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Upload {
    body: BodyDataStream,
    pub bytes: u64,
}

impl Upload {
    pub fn new(body: Body) -> Self {
        Self { body: body.into_data_stream(), bytes: 0 }
    }

    /// Passes the body on, and then `None`. Stops early if the parser has.
    pub async fn forward(&mut self, parser: Sender<Option<Bytes>>) -> Result<()> {
        loop {
            let part = self.body.next().await.transpose();
            let part = part.map_err(|error| Error::invalid(format!("the body was cut short: {error}")))?;
            self.bytes += part.as_ref().map_or(0, |part| part.len() as u64);
            let is_end = part.is_none();
            if parser.send(part).await.is_err() || is_end {
                return Ok(());
            }
        }
    }

    /// Many clients read no reply until they have sent everything, and closing on unread bytes would destroy it.
    pub async fn drain(mut self) {
        while let Ok(Some(Ok(_))) = tokio::time::timeout(DRAIN_PATIENCE, self.body.next()).await {}
    }
}

/// The rows of a body that is being parsed. Dropping it stops the parser.
pub(super) struct Parsed(Receiver<Result<Option<Rows>>>);

impl Parsed {
    /// The parser gets its own thread: it may wait on a client for hours, which a pool's threads must not.
    pub fn start(schema: Arc<TableSchema>, options: ReadOptions) -> Result<(Sender<Option<Bytes>>, Self)> {
        let (body_sender, parts) = channel(4);
        let (sender, parsed) = channel(1);
        let parse = move || {
            let body = BodyReader { parts, current: Some(Bytes::new()) };
            let outcome = staffa_load::read(body, schema, options).and_then(|mut batches| {
                batches.try_for_each(|rows| sender.blocking_send(Ok(Some(rows?))).map_err(Error::internal))
            });
            drop(sender.blocking_send(outcome.map(|()| None)));
        };
        std::thread::Builder::new().name("load".to_owned()).spawn(parse)?;
        Ok((body_sender, Self(parsed)))
    }

    /// `None` only if the parser says that the body was whole.
    pub async fn next(&mut self) -> Result<Option<Rows>> {
        self.0.recv().await.unwrap_or_else(|| Err(Error::invalid("the body is damaged, and could not be parsed")))
    }
}

struct BodyReader {
    parts: Receiver<Option<Bytes>>,
    /// `None` after the body's end.
    current: Option<Bytes>,
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            self.current = self.parts.blocking_recv().ok_or_else(|| io::Error::other("the body was cut short"))?;
        }
        self.current.as_mut().map_or(Ok(0), |part| part.reader().read(buffer))
    }
}
