//! Carries input to the thread that parses it, and the parsed rows back.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::{Stream, TryStreamExt};
use staffa_common::{Error, Result};
use staffa_load::Rows;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::LoadRequest;

/// Passes the body on, and then `None`. Stops early if the parser has.
pub(crate) async fn forward(
    mut body: impl Stream<Item = Result<Bytes>> + Unpin,
    parser: Sender<Option<Bytes>>,
    bytes: &mut u64,
) -> Result<()> {
    loop {
        let part = body.try_next().await?;
        *bytes += part.as_ref().map_or(0, |part| part.len() as u64);
        let is_end = part.is_none();
        if parser.send(part).await.is_err() || is_end {
            return Ok(());
        }
    }
}

/// The rows of input that is being parsed. Dropping it stops the parser.
pub struct Parsed(Receiver<Result<Option<Rows>>>);

type Emit<'a> = &'a mut dyn FnMut(Result<Rows>) -> Result<()>;

impl Parsed {
    pub(crate) fn of_body(request: &LoadRequest) -> Result<(Sender<Option<Bytes>>, Self)> {
        let (schema, options) = (request.table.definition.schema.clone(), request.read.clone());
        let (sender, parts) = channel(4);
        let body = BodyReader { parts, current: Some(Bytes::new()) };
        Ok((sender, Self::start(move |emit| staffa_load::read(body, schema, options)?.try_for_each(emit))?))
    }

    /// See [`staffa_load::read_messages`].
    pub fn of_messages(request: &LoadRequest, messages: Arc<Vec<Vec<u8>>>) -> Result<Self> {
        let (schema, options) = (request.table.definition.schema.clone(), request.read.clone());
        Self::start(move |emit| {
            staffa_load::read_messages(messages.iter().map(Vec::as_slice), schema, options)?.try_for_each(emit)
        })
    }

    /// The parser gets its own thread: it may wait on a client for hours, which a pool's threads must not.
    fn start(parse: impl FnOnce(Emit) -> Result<()> + Send + 'static) -> Result<Self> {
        let (sender, parsed) = channel(1);
        std::thread::Builder::new().name("load".to_owned()).spawn(move || {
            let outcome = parse(&mut |rows| sender.blocking_send(Ok(Some(rows?))).map_err(Error::internal));
            drop(sender.blocking_send(outcome.map(|()| None)));
        })?;
        Ok(Self(parsed))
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
