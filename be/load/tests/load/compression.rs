//! Compressed bodies.

use std::io::Write;

use staffa_load::ReadOptions;
use staffa_load::compression::Compression;

use crate::{commas, id_and_name, load_once, rows};

const ANNOUNCED: [Compression; 4] = [Compression::Gzip, Compression::Zstd, Compression::Bzip2, Compression::Lz4];

fn compress(text: &str, compression: Compression) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder: Box<dyn Write> = match compression {
        Compression::Gzip => Box::new(flate2::write::GzEncoder::new(&mut bytes, Default::default())),
        Compression::Deflate => Box::new(flate2::write::ZlibEncoder::new(&mut bytes, Default::default())),
        Compression::Zstd => Box::new(zstd::Encoder::new(&mut bytes, 0).unwrap().auto_finish()),
        Compression::Bzip2 => Box::new(bzip2::write::BzEncoder::new(&mut bytes, Default::default())),
        Compression::Lz4 => Box::new(lz4_flex::frame::FrameEncoder::new(&mut bytes).auto_finish()),
    };
    encoder.write_all(text.as_bytes()).unwrap();
    drop(encoder);
    bytes
}

fn compressed(compression: Compression) -> ReadOptions {
    ReadOptions { compression: Some(compression), ..commas() }
}

#[test]
fn every_part_of_a_joined_file_is_read() {
    for compression in ANNOUNCED {
        let body = [compress("1,oak\n", compression), compress("2,elm\n", compression)].concat();
        assert_eq!(Compression::announced_by(&body), Some(compression));
        assert_eq!(rows(body, &id_and_name(), compressed(compression)), ["1|oak", "2|elm"]);
    }
}

#[test]
fn a_body_is_empty_whole_or_refused() {
    for compression in ANNOUNCED.into_iter().chain([Compression::Deflate]) {
        let body = compress("1,oak\n2,elm\n", compression);
        assert!(rows("", &id_and_name(), compressed(compression)).is_empty());
        assert_eq!(rows(&body, &id_and_name(), compressed(compression)).len(), 2);
        for length in 1..body.len() {
            let outcome = load_once(&body[..length], &id_and_name(), compressed(compression));
            assert!(outcome.is_err(), "{compression:?} cut at {length} of {} gave {outcome:?}", body.len());
        }
    }
}
