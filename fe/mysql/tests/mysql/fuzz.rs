//! Seeded damage to every packet that the server parses. A panic would show as an internal error.

use mysql_common::constants::Command::{self, *};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::mock::Mock;
use crate::prepared::execution;
use crate::raw::{CAPABILITIES, NATIVE, Raw, error_code, frames, login_packet};

const INTERNAL_ERROR: u16 = 1815;
const TELLING_BYTES: [u8; 14] = [0, 1, 4, 7, 8, 11, 12, 0x7F, 0x80, 0xFB, 0xFC, 0xFD, 0xFE, 0xFF];

fn byte(random: &mut StdRng) -> u8 {
    if random.random() { random.random() } else { *TELLING_BYTES.choose(random).unwrap() }
}

fn damage(mut packet: Vec<u8>, random: &mut StdRng) -> Vec<u8> {
    for _ in 0..random.random_range(0..4) {
        let place = random.random_range(0..=packet.len());
        match random.random_range(0..5) {
            0 => packet.truncate(place),
            1 => packet.insert(place, byte(random)),
            _ if place < packet.len() => packet[place] = byte(random),
            _ => {}
        }
    }
    packet
}

/// Sends `bytes` and gives the code of every error that comes back before the server closes.
async fn errors_after(mut client: Raw, bytes: &[u8]) -> Vec<u16> {
    client.write(bytes).await;
    client.stop_writing().await;
    let replies = client.rest().await;
    let (mut rest, mut codes) = (&replies[..], Vec::new());
    while let Some(([low, middle, high, _], after)) = rest.split_first_chunk() {
        let packet;
        (packet, rest) = after.split_at(u32::from_le_bytes([*low, *middle, *high, 0]) as usize);
        codes.extend(error_code(packet));
    }
    codes
}

#[tokio::test]
async fn damaged_logins_never_panic_or_get_in() {
    let mock = Mock::start().await;
    let mut denied = 0;
    for seed in 0..1500 {
        let random = &mut StdRng::seed_from_u64(seed);
        let plugin = [NATIVE, "caching_sha2_password"].choose(random).unwrap();
        let login = damage(login_packet(CAPABILITIES, "ada", &[7; 20], plugin), random);
        let bytes = [frames(1, &login).0, frames(3, &damage(vec![7; 20], random)).0].concat();
        let bytes = if seed % 8 == 0 { damage(bytes, random) } else { bytes };
        let errors = errors_after(Raw::greeted(&mock).await, &bytes).await;
        assert!(!errors.contains(&INTERNAL_ERROR), "seed {seed}");
        denied += usize::from(errors == [1045]);
    }
    assert!(mock.log().is_empty() && denied > 500, "{denied} reached the password check");
}

fn parameter(random: &mut StdRng) -> Vec<u8> {
    let values: [(u8, &[u8]); 9] = [
        (1, &[0x80]),
        (8, &[0xFF; 8]),
        (5, &[0x40; 8]),
        (10, &[4, 0x0F, 0x27, 12, 31]),
        (12, &[11, 0x0F, 0x27, 12, 31, 23, 59, 59, 0x3F, 0x42, 0x0F, 0]),
        (11, &[12, 1, 0xFF, 0xFF, 0xFF, 0xFF, 23, 59, 59, 1, 0, 0, 0]),
        (246, b"\x09-1.25e+30"),
        (246, b"\x260.000000000000000000000000000000000001"),
        (253, b"\x02\xC3\xA9"),
    ];
    let (wire_type, value) = *values.choose(random).unwrap();
    let wire_type = if random.random_ratio(1, 5) { byte(random) } else { wire_type };
    [&[0, 1, wire_type, byte(random)], &damage(value.to_vec(), random)[..]].concat()
}

fn command(id: [u8; 4], random: &mut StdRng) -> Vec<u8> {
    let (command, body): (Command, Vec<u8>) = match random.random_range(0..20) {
        0 => (COM_STMT_SEND_LONG_DATA, [&id[..], b"\0\x001.5"].concat()),
        1 => (COM_STMT_FETCH, [id, [1, 0, 0, 0]].concat()),
        2 => (COM_STMT_RESET, id.into()),
        3 => (COM_FIELD_LIST, b"t\0%".into()),
        4 => (COM_SET_OPTION, vec![0, 0]),
        5 => (COM_STMT_PREPARE, b"count 3??".into()),
        6 => (COM_QUERY, b"count 3;types".into()),
        7 if random.random_ratio(1, 5) => (COM_CHANGE_USER, b"root\0\0shop\0\x2D\0mysql_native_password\0".into()),
        _ => (COM_STMT_EXECUTE, execution(id, random.random_ratio(1, 4), &parameter(random))),
    };
    let packet = [&[command as u8], &body[..]].concat();
    if random.random_ratio(1, 3) { damage(packet, random) } else { packet }
}

#[tokio::test]
async fn damaged_commands_never_panic() {
    let mock = Mock::start().await;
    let mut bad_parameters = 0;
    for seed in 0..600 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut client = Raw::logged_in(&mock).await;
        let id = client.prepare("?").await;
        let bytes: Vec<u8> = (0..50).flat_map(|_| frames(0, &command(id, random)).0).collect();
        let errors = errors_after(client, &bytes).await;
        assert!(!errors.contains(&INTERNAL_ERROR), "seed {seed}");
        bad_parameters += errors.iter().filter(|&&code| code == 1210).count();
    }
    assert!(bad_parameters > 1000, "{bad_parameters} reached the parameter reader");
}
