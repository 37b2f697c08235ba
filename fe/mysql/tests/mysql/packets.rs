//! Framing: pipelined and dribbled packets, the 16 MB split, numbering and the size limit.

use mysql_async::prelude::Queryable;
use mysql_common::constants::Command;
use staffa_common::session::MAX_PACKET_BYTES;

use crate::mock::{Mock, code_of};
use crate::raw::{EOF, FRAME_BYTES, OK, Raw, frames};

fn length_query(bytes: usize) -> String {
    format!("length {}", "x".repeat(bytes - "length ".len()))
}

#[tokio::test]
async fn pipelined_and_dribbled_packets_stay_apart() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    let packets = (10..250).flat_map(|bytes| frames(0, format!("\x03{}", length_query(bytes)).as_bytes()).0);
    let packets: Vec<u8> = packets.collect();
    for piece_bytes in [packets.len(), 3] {
        for piece in packets.chunks(piece_bytes) {
            client.write(piece).await;
            tokio::task::yield_now().await;
        }
        for bytes in 10..250 {
            client.sequence = 1;
            assert_eq!(client.read().await[..2], [0, bytes]);
        }
    }
}

#[tokio::test]
async fn statements_are_joined_across_frames_up_to_the_limit() {
    let mock = Mock::start().await;
    let mut driver = mock.driver().await;
    // The command's own byte makes the second an exact frame.
    for bytes in [FRAME_BYTES - 2, FRAME_BYTES - 1, FRAME_BYTES, 2 * FRAME_BYTES - 1, MAX_PACKET_BYTES] {
        driver.query_drop(length_query(bytes)).await.unwrap();
        assert_eq!(driver.affected_rows(), bytes as u64);
    }
    assert_eq!(code_of(driver.query_drop(length_query(MAX_PACKET_BYTES + (1 << 20))).await), 1153);
}

#[tokio::test]
async fn rows_are_split_into_frames_with_an_empty_one_after_an_exact_multiple() {
    let mock = Mock::start().await;
    let mut client = Raw::logged_in(&mock).await;
    // A value's length takes 4 bytes below 16 MiB, and 9 from there.
    for (value_bytes, frame_lengths) in [
        (FRAME_BYTES - 5, &[FRAME_BYTES - 1][..]),
        (FRAME_BYTES - 4, &[FRAME_BYTES, 0]),
        (FRAME_BYTES - 3, &[FRAME_BYTES, 1]),
        (2 * FRAME_BYTES - 9, &[FRAME_BYTES, FRAME_BYTES, 0]),
    ] {
        client.ask(Command::COM_QUERY, format!("bytes {value_bytes}")).await;
        client.list().await;
        for &length in frame_lengths {
            assert_eq!(client.read().await.len(), length);
        }
        assert_eq!(client.read().await, EOF);
    }
    let value: Option<Vec<u8>> = mock.driver().await.query_first("bytes 20000000").await.unwrap();
    assert!(value == Some(vec![b'x'; 20_000_000]));
}

#[tokio::test]
async fn a_wrong_sequence_number_closes_only_that_connection() {
    let mock = Mock::start().await;
    let (mut client, mut other) = (Raw::logged_in(&mock).await, Raw::logged_in(&mock).await);
    client.sequence = 9;
    client.send(&[Command::COM_PING as u8]).await;
    client.expect_farewell(1156).await;
    assert_eq!(other.ask(Command::COM_PING, b"").await, OK);
}
