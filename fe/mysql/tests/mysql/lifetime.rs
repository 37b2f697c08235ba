//! A query is dropped when its client leaves, its connection is killed or the server stops.

use mysql_common::constants::Command;

use crate::mock::Mock;
use crate::raw::Raw;

/// One never starts its result, one stops part way, and one fills the socket.
const ENDLESS: [&str; 3] = ["hang", "stall", "flood"];

async fn busy_clients(mock: &Mock) -> Vec<Raw> {
    let mut clients = Vec::new();
    for sql in ENDLESS {
        let mut client = Raw::logged_in(mock).await;
        client.command(Command::COM_QUERY, sql).await;
        clients.push(client);
    }
    mock.until_running(3).await;
    clients
}

#[tokio::test]
async fn leaving_cancels_the_query() {
    let mock = Mock::start().await;
    drop(busy_clients(&mock).await);
    mock.until_running(0).await;

    let mut clients = busy_clients(&mock).await;
    for client in &mut clients {
        client.command(Command::COM_QUIT, b"").await;
    }
    drop(clients);
    mock.until_running(0).await;
}

#[tokio::test]
async fn killing_or_stopping_closes_busy_and_idle_connections() {
    for stop_server in [false, true] {
        let mock = Mock::start().await;
        let (idle, clients) = (Raw::logged_in(&mock).await, busy_clients(&mock).await);
        if stop_server {
            mock.task.abort()
        } else {
            mock.state.kill.send_modify(|killed| *killed = true)
        }
        mock.until_running(0).await;
        assert_eq!(idle.rest().await, b"");
        for client in clients {
            client.rest().await;
        }
        assert_eq!(mock.log().iter().filter(|call| *call == "close").count(), 4);
    }
}
