//! One connection's life: login, then commands, until the client leaves or is killed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use mysql_common::constants::Command;
use staffa_common::session::{MAX_PACKET_BYTES, Session};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Server;
use crate::commands::Commands;
use crate::failure::{Failure, READ_TIMEOUT, Result, catch_panic};
use crate::input::Input;
use crate::login::Login;
use crate::output::Output;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);
/// A statement or parameter of the greatest size needs room for the command's own fields.
const MAX_COMMAND_BYTES: usize = MAX_PACKET_BYTES + 1024;

pub async fn serve(socket: TcpStream, peer: SocketAddr, server: Arc<Server>) {
    // This fails only if the client has already gone, which the first write will show.
    let _ = socket.set_nodelay(true);
    let (reader, writer) = socket.into_split();
    let (mut input, mut output) = (Input::new(reader), Output::new(writer));
    if let Err(Failure::Refused { code, message }) = converse(&mut input, &mut output, peer, &server).await {
        tracing::debug!("closing the MySQL connection from {peer}: {message}");
        output.error(code, &message);
        // Closing with input unread would reset the connection, and the client would lose the error.
        let farewell = async move {
            let _ = output.flush().await;
            drop(output);
            input.discard().await;
        };
        let _ = timeout(FAREWELL_TIMEOUT, farewell).await;
    }
}

/// Any failure that gets this far ends the connection.
async fn converse(input: &mut Input, output: &mut Output, peer: SocketAddr, server: &Arc<Server>) -> Result<()> {
    let mut login = Login::new(&*server.sessions, peer);
    let mut session = in_time(login.handshake(input, output)).await?;
    loop {
        let killed = session.killed();
        let commands = Commands::new(session, server, login.capabilities);
        // The old session is dropped here, before another is opened under the same connection id.
        let change_user = tokio::select! {
            biased;
            () = killed => return Ok(()),
            packet = run_until_change_user(commands, input, output) => packet?,
        };
        session = in_time(login.change_user(&change_user[1..], input, output)).await?;
    }
}

async fn in_time(login: impl Future<Output = Result<Box<dyn Session>>>) -> Result<Box<dyn Session>> {
    let late = |_| READ_TIMEOUT.because(format_args!("the login took more than {LOGIN_TIMEOUT:?}"));
    timeout(LOGIN_TIMEOUT, catch_panic(login)).await.map_err(late)?
}

async fn run_until_change_user(mut commands: Commands<'_>, input: &mut Input, output: &mut Output) -> Result<BytesMut> {
    loop {
        output.sequence = 0;
        let packet = input.packet(&mut output.sequence, MAX_COMMAND_BYTES).await?;
        match packet.first() {
            Some(&code) if code == Command::COM_QUIT as u8 => return Err(Failure::Disconnected),
            Some(&code) if code == Command::COM_CHANGE_USER as u8 => return Ok(packet),
            _ => {}
        }
        let result = tokio::select! {
            biased;
            result = catch_panic(commands.run(&packet, output)) => result,
            () = input.disconnected() => Err(Failure::Disconnected),
        };
        let result = match commands.wanted_file.take() {
            Some(file) => Box::pin(file.receive(input, output)).await?,
            None => result,
        };
        match result {
            Ok(()) => {}
            Err(Failure::Refused { code, message }) => output.error(code, &message),
            Err(Failure::Disconnected) => return Err(Failure::Disconnected),
        }
        output.flush().await?;
    }
}
