//! Compressed streams. One that is cut short is an error, and one of several parts is read to its end.

use std::io::{self, BufRead, BufReader, Read};

use staffa_common::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Lz4,
    /// The zlib format, which HTTP calls deflate.
    Deflate,
}

impl Compression {
    /// Takes the names of StarRocks, Doris and HTTP, in lower case.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "gzip" | "gz" | "x-gzip" => Self::Gzip,
            "zstd" => Self::Zstd,
            "bzip2" | "bz2" => Self::Bzip2,
            "lz4" | "lz4_frame" | "lz4frame" => Self::Lz4,
            "deflate" => Self::Deflate,
            _ => return None,
        })
    }

    /// The compression that a file's first ten bytes announce.
    pub fn announced_by(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [b'B', b'Z', b'h', _, 0x17, ..] => Self::Bzip2,
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Lz4,
            _ => return None,
        })
    }
}

pub fn decompress<'a>(input: impl Read + 'a, compression: Option<Compression>) -> Result<Box<dyn Read + 'a>> {
    let Some(compression) = compression else { return Ok(Box::new(input)) };
    let mut input = BufReader::with_capacity(64 << 10, input);
    // Connectors probe with an empty body that still names its compression.
    if input.fill_buf()?.is_empty() {
        return Ok(Box::new(io::empty()));
    }
    let decoder: Box<dyn Read> = match compression {
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
        Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        Compression::Lz4 => {
            Box::new(Lz4Frames { frames: lz4_flex::frame::FrameDecoder::new(Unending(input)), ended: false })
        }
        Compression::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(input)),
    };
    Ok(Box::new(Decoded { decoder, compression }))
}

/// Names the compression in a decoder's errors.
struct Decoded<'a> {
    decoder: Box<dyn Read + 'a>,
    compression: Compression,
}

impl Read for Decoded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| {
            let name = format!("{:?}", self.compression).to_lowercase();
            io::Error::other(Error::from(error).at(format!("cannot read the {name} data")))
        })
    }
}

/// lz4_flex stops after one frame, and takes input that ends between two blocks for a whole frame.
struct Lz4Frames<R: BufRead> {
    frames: lz4_flex::frame::FrameDecoder<Unending<R>>,
    ended: bool,
}

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.ended && !buffer.is_empty() {
            match self.frames.read(buffer)? {
                0 => self.ended = self.frames.get_mut().0.fill_buf()?.is_empty(),
                length => return Ok(length),
            }
        }
        Ok(0)
    }
}

/// Input whose end is an error.
struct Unending<R>(R);

impl<R: Read> Read for Unending<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other("it ends inside a frame")),
            length => Ok(length),
        }
    }
}
