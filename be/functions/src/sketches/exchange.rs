//! Bitmaps as StarRocks and Doris exchange them: a byte for the kind, then members or portable roaring.

use roaring::{RoaringBitmap, RoaringTreemap};
use staffa_common::{Error, ErrorKind, Result};

const EMPTY: u8 = 0;
const SINGLE_32: u8 = 1;
const BITMAP_32: u8 = 2;
const SINGLE_64: u8 = 3;
/// A varint count, and then each upper half with the bitmap of its lower halves.
const BITMAP_64: u8 = 4;
/// A 32-bit count, and then the members.
const MEMBERS: u8 = 10;
/// A few bytes of runs can stand for billions of members, which a union would then write out as bits.
const MAX_IMPORTED_MEMBERS: u64 = 1 << 28;

pub fn export(set: &RoaringTreemap, bytes: &mut Vec<u8>) -> Result<()> {
    let parts: Vec<_> = set.bitmaps().collect();
    match (set.max(), &parts[..]) {
        (None, _) => bytes.push(EMPTY),
        (Some(only), [(high, _)]) if set.len() == 1 => {
            let (kind, width) = if *high == 0 { (SINGLE_32, 4) } else { (SINGLE_64, 8) };
            bytes.push(kind);
            bytes.extend(&only.to_le_bytes()[..width]);
        }
        (_, [(0, part)]) => {
            bytes.push(BITMAP_32);
            part.serialize_into(bytes)?;
        }
        _ => {
            postcard::to_io(&(BITMAP_64, parts.len() as u64), &mut *bytes).map_err(Error::internal)?;
            for (high, part) in parts {
                bytes.extend(high.to_le_bytes());
                part.serialize_into(&mut *bytes)?;
            }
        }
    }
    Ok(())
}

/// `None` unless `bytes` are exactly one well-formed bitmap.
pub fn import(bytes: &[u8]) -> Result<Option<RoaringTreemap>> {
    match read(bytes) {
        Some(set) if set.len() > MAX_IMPORTED_MEMBERS => {
            Err(Error::new(ErrorKind::LimitExceeded, format!("the bitmap has over {MAX_IMPORTED_MEMBERS} members")))
        }
        set => Ok(set),
    }
}

fn read(bytes: &[u8]) -> Option<RoaringTreemap> {
    let (&kind, mut body) = bytes.split_first()?;
    let set = match kind {
        EMPTY => RoaringTreemap::new(),
        SINGLE_32 => RoaringTreemap::from([u32::from_le_bytes(take(&mut body)?).into()]),
        SINGLE_64 => RoaringTreemap::from([u64::from_le_bytes(take(&mut body)?)]),
        BITMAP_32 => read_part(0, &mut body)?,
        BITMAP_64 => {
            let (count, mut set): (u64, _);
            ((count, body), set) = (postcard::take_from_bytes(body).ok()?, RoaringTreemap::new());
            for _ in 0..count {
                set |= &read_part(u32::from_le_bytes(take(&mut body)?), &mut body)?;
            }
            set
        }
        MEMBERS => {
            let count = u32::from_le_bytes(take(&mut body)?);
            (0..count).map(|_| take(&mut body).map(u64::from_le_bytes)).collect::<Option<_>>()?
        }
        _ => return None,
    };
    body.is_empty().then_some(set)
}

fn take<const LENGTH: usize>(bytes: &mut &[u8]) -> Option<[u8; LENGTH]> {
    bytes.split_off(..LENGTH)?.try_into().ok()
}

fn read_part(high: u32, bytes: &mut &[u8]) -> Option<RoaringTreemap> {
    Some(RoaringTreemap::from_bitmaps([(high, RoaringBitmap::deserialize_from(bytes).ok()?)]))
}
