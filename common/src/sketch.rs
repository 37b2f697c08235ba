//! The types that roll up: BITMAP, HLL and PERCENTILE.
//!
//! A sketch's bytes depend only on the items in it, never on the order or grouping of the unions that made it. So a
//! view, a table and a cluster all give the same answer. An item is a `u64`: a member, a hash or a float's bits.

pub mod bitmap;
mod form;
pub mod hll;
pub mod percentile;

use self::bitmap::Members;
use self::hll::Hashes;
use self::percentile::Histogram;
use crate::{DataType, Result};

/// The union of stored sketches of one type. With none, it is the empty sketch.
pub fn union<'a>(data_type: DataType, sketches: impl Iterator<Item = &'a [u8]>) -> Result<Vec<u8>> {
    let mut union = Union::Empty;
    for sketch in sketches {
        union.merge(data_type, sketch)?;
    }
    let mut bytes = Vec::new();
    union.write(data_type, &mut bytes);
    Ok(bytes)
}

/// Appends the sketch of one item, or of none. It takes at most 11 bytes.
#[inline]
pub fn write_item(data_type: DataType, item: Option<u64>, bytes: &mut Vec<u8>) {
    bytes.push(short_form(data_type));
    match item {
        Some(member) if data_type == DataType::Bitmap => form::write_varint(member, bytes),
        Some(item) => bytes.extend_from_slice(&item.to_le_bytes()),
        None => {}
    }
}

/// The form in which a type holds one item or none.
#[inline]
fn short_form(data_type: DataType) -> u8 {
    match data_type {
        DataType::Bitmap => form::MEMBER_LIST,
        DataType::Hll => form::HASH_LIST,
        _ => form::LONE_VALUE,
    }
}

#[inline]
fn only_item(data_type: DataType, sketch: &[u8]) -> Option<u64> {
    let mut body = sketch.strip_prefix(&[short_form(data_type)])?;
    match data_type {
        DataType::Bitmap => form::take_varint(&mut body).filter(|_| body.is_empty()),
        _ => body.try_into().ok().map(u64::from_le_bytes),
    }
}

/// A union in the making. Every call on it must name the same type. It allocates nothing until its second item.
#[derive(Clone, Default)]
pub enum Union {
    /// It has met no sketch, not even an empty one.
    #[default]
    Null,
    Empty,
    One(u64),
    Bitmap(Box<Members>),
    Hll(Box<Hashes>),
    Percentile(Box<Histogram>),
}

impl Union {
    #[inline(always)]
    pub fn insert(&mut self, data_type: DataType, item: u64) {
        match self {
            Self::Bitmap(members) => members.insert(item),
            Self::Hll(hashes) => hashes.insert(item),
            Self::Percentile(histogram) => histogram.insert(item),
            _ => self.insert_early(data_type, item),
        }
    }

    #[inline(never)]
    fn insert_early(&mut self, data_type: DataType, item: u64) {
        match *self {
            Self::One(only) if only == item && data_type != DataType::Percentile => {}
            Self::One(_) => self.allocated(data_type).insert(data_type, item),
            _ => *self = Self::One(item),
        }
    }

    fn allocated(&mut self, data_type: DataType) -> &mut Self {
        let only = match *self {
            Self::Null | Self::Empty => None,
            Self::One(item) => Some(item),
            _ => return self,
        };
        *self = match data_type {
            DataType::Bitmap => Self::Bitmap(Box::default()),
            DataType::Hll => Self::Hll(Box::default()),
            _ => Self::Percentile(Box::default()),
        };
        only.into_iter().for_each(|item| self.insert(data_type, item));
        self
    }

    pub fn merge_empty(&mut self) {
        if self.is_null() {
            *self = Self::Empty;
        }
    }

    /// Adds a stored sketch.
    #[inline]
    pub fn merge(&mut self, data_type: DataType, sketch: &[u8]) -> Result<()> {
        match only_item(data_type, sketch) {
            Some(item) => self.insert(data_type, item),
            None if sketch == [short_form(data_type)] => self.merge_empty(),
            None => self.merge_many(data_type, sketch)?,
        }
        Ok(())
    }

    fn merge_many(&mut self, data_type: DataType, sketch: &[u8]) -> Result<()> {
        let merged = match self.allocated(data_type) {
            Self::Bitmap(members) => members.merge(sketch),
            Self::Hll(hashes) => hashes.merge(sketch),
            Self::Percentile(histogram) => histogram.merge(sketch),
            _ => None,
        };
        merged.ok_or_else(|| form::unreadable(data_type, sketch))
    }

    pub fn absorb(&mut self, data_type: DataType, other: &Self) {
        match other {
            Self::Null => {}
            Self::Empty => self.merge_empty(),
            Self::One(item) => self.insert(data_type, *item),
            _ if self.is_null() => *self = other.clone(),
            _ => match (self.allocated(data_type), other) {
                (Self::Bitmap(members), Self::Bitmap(other)) => members.absorb(other),
                (Self::Hll(hashes), Self::Hll(other)) => hashes.absorb(other),
                (Self::Percentile(histogram), Self::Percentile(other)) => histogram.absorb(other),
                _ => unreachable!("unions of two types never meet"),
            },
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Appends the stored form. The union can still be added to.
    pub fn write(&mut self, data_type: DataType, bytes: &mut Vec<u8>) {
        match self {
            Self::Null | Self::Empty => write_item(data_type, None, bytes),
            Self::One(item) => write_item(data_type, Some(*item), bytes),
            Self::Bitmap(members) => members.write(bytes),
            Self::Hll(hashes) => hashes.write(bytes),
            Self::Percentile(histogram) => histogram.write(bytes),
        }
    }

    /// Roughly what it has allocated.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Null | Self::Empty | Self::One(_) => 0,
            Self::Bitmap(members) => members.memory_bytes(),
            Self::Hll(hashes) => hashes.memory_bytes(),
            Self::Percentile(histogram) => histogram.memory_bytes(),
        }
    }
}
