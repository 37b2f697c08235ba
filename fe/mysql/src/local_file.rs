//! The exchange of `LOAD DATA LOCAL`: the server names a file, and the client sends it and then an empty packet.

use std::time::Duration;

use bytes::BufMut;
use futures::channel::mpsc::channel;
use futures::{SinkExt, StreamExt};
use mysql_common::constants::StatusFlags;
use staffa_common::session::{LoadFile, MAX_PACKET_BYTES};
use tokio::time::timeout;

use crate::commands::send;
use crate::failure::{Failure, READ_TIMEOUT, Result, catch_panic};
use crate::input::Input;
use crate::output::Output;
use crate::rows::Format;

const REQUEST_HEADER: u8 = 0xFB;
const SILENCE: Duration = Duration::from_secs(600);

pub struct LocalFile {
    pub name: String,
    pub load: LoadFile,
    pub status: StatusFlags,
}

impl LocalFile {
    /// The outer failure ends the connection, and the inner one only the statement.
    pub async fn receive(self, input: &mut Input, output: &mut Output) -> Result<Result<()>> {
        output.packet(|payload| {
            payload.put_u8(REQUEST_HEADER);
            payload.put_slice(self.name.as_bytes());
        });
        output.flush().await?;
        let (mut sender, parts) = channel(4);
        // A failure here drops the load before it sees the end of its parts.
        let read = async {
            loop {
                let late = |_| READ_TIMEOUT.because(format_args!("the file stalled for {SILENCE:?}"));
                let part =
                    timeout(SILENCE, input.packet(&mut output.sequence, MAX_PACKET_BYTES)).await.map_err(late)??;
                if part.is_empty() {
                    sender.disconnect();
                    return Ok::<_, Failure>(());
                }
                // A client reads no reply until it has sent everything, even to a load that has failed.
                _ = sender.send(part.freeze()).await;
            }
        };
        let load = async { Ok(catch_panic(async { Ok((self.load)(parts.boxed()).await?) }).await) };
        Ok(match tokio::try_join!(read, load)?.1 {
            Ok(outcome) => send(outcome, Format::Text, self.status, output).await,
            Err(failure) => Err(failure),
        })
    }
}
