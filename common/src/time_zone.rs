//! Time zones, by offset or by IANA name.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, FixedOffset, Offset, TimeZone as _};

use crate::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimeZone {
    Fixed(FixedOffset),
    Named(chrono_tz::Tz),
}

impl TimeZone {
    pub const UTC: Self = Self::Named(chrono_tz::UTC);

    /// The wall-clock reading at an instant. Both are microseconds since 1970.
    pub fn to_local(self, utc_micros: i64) -> i64 {
        utc_micros + self.offset_micros_at(utc_micros)
    }

    /// The instant of a wall-clock reading. One that a clock change skips or repeats takes the offset before it.
    pub fn to_utc(self, local_micros: i64) -> i64 {
        let before = self.offset_micros_at(local_micros - MICROS_PER_DAY);
        let after = self.offset_micros_at(local_micros + MICROS_PER_DAY);
        let holds = |offset: i64| self.offset_micros_at(local_micros - offset) == offset;
        local_micros - if holds(before) || !holds(after) { before } else { after }
    }

    fn offset_micros_at(self, utc_micros: i64) -> i64 {
        let offset = match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => {
                let instant = DateTime::from_timestamp_micros(utc_micros).unwrap_or_default();
                zone.offset_from_utc_datetime(&instant.naive_utc()).fix()
            }
        };
        i64::from(offset.local_minus_utc()) * MICROS_PER_SECOND
    }
}

impl FromStr for TimeZone {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        // MySQL clients may write a one-digit hour, as in "+8:00".
        let padded = match name.as_bytes() {
            [b'+' | b'-', _, b':', ..] => format!("{}0{}", &name[..1], &name[1..]),
            _ => name.to_owned(),
        };
        let named = || chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
        padded.parse().ok().map(Self::Fixed).or_else(|| named().map(Self::Named)).ok_or_else(|| {
            Error::invalid(format!("unknown time zone '{name}'; use an offset such as +08:00 or a name such as UTC"))
        })
    }
}

impl fmt::Display for TimeZone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(offset) => offset.fmt(formatter),
            Self::Named(zone) => zone.fmt(formatter),
        }
    }
}
