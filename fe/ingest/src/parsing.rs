//! Carries input to the thread that parses it, and the parsed rows back.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::{Stream, TryStreamExt};
use staffa_common::{Error, Result};
use staffa_load::Rows;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::LoadRequest;

/// Waking the parser's thread costs as much as parsing a small part, so parts go in bundles of this size.
const BUNDLE_BYTES: usize = 512 << 10;
const MAX_BUNDLED_PARTS: usize = 256;

type Bundle = VecDeque<Bytes>;

/// Passes the body on, and then `None`. Stops early if the parser has.
pub(crate) async fn forward(
    mut body: impl Stream<Item = Result<Bytes>> + Unpin,
    parser: Sender<Option<Bundle>>,
    bytes: &mut u64,
) -> Result<()> {
    let (mut bundle, mut sent) = (Bundle::new(), *bytes);
    while let Some(part) = body.try_next().await? {
        *bytes += part.len() as u64;
        bundle.push_back(part);
        if *bytes - sent >= BUNDLE_BYTES as u64 || bundle.len() == MAX_BUNDLED_PARTS {
            sent = *bytes;
            if parser.send(Some(std::mem::take(&mut bundle))).await.is_err() {
                return Ok(());
            }
        }
    }
    for last in [Some(bundle), None] {
        drop(parser.send(last).await);
    }
    Ok(())
}

/// The rows of input that is being parsed. Dropping it stops the parser.
pub struct Parsed(Receiver<Result<Option<Rows>>>);

type Emit<'a> = &'a mut dyn FnMut(Result<Rows>) -> Result<()>;

impl Parsed {
    pub(crate) fn of_body(request: &LoadRequest) -> Result<(Sender<Option<Bundle>>, Self)> {
        let (schema, options) = (request.table.definition.schema.clone(), request.read.clone());
        let (sender, parts) = channel(2);
        let body = BodyReader { parts, current: Some(Bundle::new()) };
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
    parts: Receiver<Option<Bundle>>,
    /// `None` after the body's end.
    current: Option<Bundle>,
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(bundle) = &mut self.current {
            match bundle.front_mut() {
                Some(part) if part.is_empty() => _ = bundle.pop_front(),
                Some(part) => return part.reader().read(buffer),
                None => {
                    self.current =
                        self.parts.blocking_recv().ok_or_else(|| io::Error::other("the body was cut short"))?
                }
            }
        }
        Ok(0)
    }
}
