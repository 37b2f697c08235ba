//! The framing of every file here but a segment: a header with a format version, then checksummed records.

use roaring::RoaringBitmap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use staffa_common::backend::DeleteMarks;
use staffa_common::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_64;

/// It is stored with its complement, so that damage is not taken for another version.
const FORMAT_VERSION: u16 = 1;
pub(crate) const HEADER_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct FileKind {
    magic: [u8; 4],
    name: &'static str,
}

pub(crate) const LOG: FileKind = FileKind { magic: *b"STFL", name: "write log" };
pub(crate) const MARKS: FileKind = FileKind { magic: *b"STFM", name: "delete marks" };
pub(crate) const NODE: FileKind = FileKind { magic: *b"STFN", name: "node id" };

impl FileKind {
    pub fn header(self) -> Vec<u8> {
        [&self.magic[..], &FORMAT_VERSION.to_le_bytes(), &(!FORMAT_VERSION).to_le_bytes()].concat()
    }

    pub fn is_kind_of(self, file: &[u8]) -> bool {
        file.starts_with(&self.magic)
    }

    /// What follows the header.
    pub fn body(self, file: &[u8]) -> Result<&[u8]> {
        let rest = file.strip_prefix(&self.magic).and_then(|rest| rest.split_first_chunk());
        let (&[low, high, not_low, not_high], body) =
            rest.ok_or_else(|| Error::corrupt(format!("this is not a {} file", self.name)))?;
        let (name, version) = (self.name, u16::from_le_bytes([low, high]));
        if version != !u16::from_le_bytes([not_low, not_high]) {
            return Err(Error::corrupt(format!("the header of the {name} file is damaged")));
        }
        if version != FORMAT_VERSION {
            let message =
                format!("the {name} file has format version {version}, and this binary reads version {FORMAT_VERSION}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(body)
    }

    /// A file of one record.
    pub fn encode(self, value: &impl Serialize) -> Vec<u8> {
        [self.header(), record(&serialize(value))].concat()
    }

    pub fn decode<T: DeserializeOwned>(self, file: &[u8]) -> Result<T> {
        deserialize(self.payload(file)?)
    }

    /// The payload of a file of one record.
    pub fn payload(self, file: &[u8]) -> Result<&[u8]> {
        let payload = records(self.body(file)?).next().flatten();
        payload.ok_or_else(|| Error::corrupt(format!("the {} file fails its checksum", self.name)))
    }
}

/// The payload's length and its XXH3 checksum, 8 bytes each, then the payload.
pub(crate) fn record(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u64).to_le_bytes(), &xxh3_64(payload).to_le_bytes(), payload].concat()
}

/// Each record's payload, or `None` for one that is torn or damaged.
pub(crate) fn records(mut body: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let whole = Some(std::mem::take(&mut body)).filter(|whole| !whole.is_empty())?;
        let split = || {
            let (length, rest) = whole.split_first_chunk()?;
            let (checksum, rest) = rest.split_first_chunk()?;
            Some((u64::from_le_bytes(*checksum), rest.split_at_checked(u64::from_le_bytes(*length) as usize)?))
        };
        Some(split().and_then(|(checksum, (payload, rest))| {
            body = rest;
            (xxh3_64(payload) == checksum).then_some(payload)
        }))
    })
}

pub(crate) fn serialize<T: Serialize>(value: &T) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data serialises")
}

pub(crate) fn deserialize<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::corrupt(format!("a record is malformed: {error}")))
}

/// Delete marks as they are stored: each part's rows in the portable Roaring format.
pub(crate) type StoredMarks = Vec<(u32, Vec<u8>)>;

pub(crate) fn store_marks(marks: &DeleteMarks) -> StoredMarks {
    let store = |(&part, rows): (&u32, &RoaringBitmap)| {
        let (mut rows, mut bytes) = (rows.clone(), Vec::new());
        rows.optimize();
        rows.serialize_into(&mut bytes).expect("a vector takes every write");
        (part, bytes)
    };
    marks.iter().map(store).collect()
}

pub(crate) fn load_marks(stored: &StoredMarks) -> Result<DeleteMarks> {
    let load = |bytes: &[u8]| RoaringBitmap::deserialize_from(bytes).map_err(Error::corrupt);
    stored.iter().map(|(part, bytes)| Ok((*part, load(bytes)?))).collect()
}

/// Bytes that are written in one copy rather than one at a time. They read back as `&[u8]`.
pub(crate) struct Raw<'a>(pub &'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}
