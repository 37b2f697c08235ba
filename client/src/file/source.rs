//! A file that can be read several times, with a progress bar.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use staffa_common::{Error, Result};
use staffa_load::compression::{Compression, decompress};
use staffa_load::parquet_file::ParquetFile;
use tempfile::{NamedTempFile, TempPath};
use xxhash_rust::xxh3::Xxh3;

pub struct Source {
    name: String,
    place: Place,
    /// Every pass stops here, so that all see the same rows of a file that is growing.
    length: u64,
    bar: ProgressBar,
}

enum Place {
    Memory(&'static [u8]),
    File(PathBuf),
    /// A copy of a pipe.
    Temporary(TempPath),
}

impl Source {
    pub fn bytes(name: &str, bytes: &'static [u8]) -> Self {
        Self {
            name: name.to_owned(),
            place: Place::Memory(bytes),
            length: bytes.len() as u64,
            bar: ProgressBar::hidden(),
        }
    }

    pub(crate) fn file(path: &Path, bar: ProgressBar) -> Result<Self> {
        let copy = |pipe: &mut dyn Read| {
            let mut copy = NamedTempFile::new()?;
            let length = io::copy(pipe, &mut copy)?;
            Ok((Place::Temporary(copy.into_temp_path()), length))
        };
        let is_input = path == Path::new("-");
        let name = if is_input { "standard input".to_owned() } else { path.display().to_string() };
        let opened: io::Result<_> = match path.metadata() {
            _ if is_input => copy(&mut io::stdin()),
            Ok(metadata) if metadata.is_file() => Ok((Place::File(path.to_owned()), metadata.len())),
            _ => File::open(path).and_then(|mut pipe| copy(&mut pipe)),
        };
        let (place, length) = opened.map_err(|error| Error::from(error).at(&name))?;
        Ok(Self { name, place, length, bar })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    fn raw(&self) -> Result<Box<dyn Read>> {
        Ok(match &self.place {
            Place::Memory(bytes) => Box::new(*bytes),
            Place::File(path) => Box::new(File::open(path)?.take(self.length)),
            Place::Temporary(path) => Box::new(File::open(path)?),
        })
    }

    fn raw_with_bar(&self, activity: &str) -> Result<impl Read + use<>> {
        self.bar.reset();
        self.bar.set_length(self.length);
        self.bar.set_message(format!("{activity} {}", self.name));
        Ok(self.bar.wrap_read(self.raw()?))
    }

    pub(crate) fn digest(&self) -> Result<u128> {
        let (mut input, mut hasher, mut buffer) = (self.raw_with_bar("Hashing")?, Xxh3::new(), vec![0; 256 << 10]);
        loop {
            match input.read(&mut buffer)? {
                0 => return Ok(hasher.digest128()),
                length => hasher.update(&buffer[..length]),
            }
        }
    }

    fn compression(&self) -> Result<Option<Compression>> {
        let mut head = Vec::new();
        self.raw()?.take(10).read_to_end(&mut head)?;
        Ok(Compression::announced_by(&head))
    }

    /// The file decompressed, and in UTF-8 if a byte order mark names another encoding.
    pub(super) fn content(&self, activity: &str) -> Result<Box<dyn Read>> {
        let bytes = decompress(self.raw_with_bar(activity)?, self.compression()?)?;
        Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
    }

    pub(super) fn parquet(&self) -> Result<ParquetFile> {
        match (&self.place, self.compression()?) {
            (Place::File(path), None) => ParquetFile::open(File::open(path)?),
            _ => ParquetFile::spool(self.content("Reading")?, &std::env::temp_dir()),
        }
    }
}
