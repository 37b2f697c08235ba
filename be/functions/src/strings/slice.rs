//! Functions whose result is a part of their first argument, so that no text is copied.

use staffa_common::DataType::BigInt;
use staffa_common::{Error, Result};

use super::{TEXT, count, split_after};
use crate::bind::{Bound, Call, Function, function};
use crate::pattern::Pattern;

pub static FUNCTIONS: &[Function] = &[
    function(&["substring", "substr", "mid"], 2..=3, |call| {
        call.strict(&[TEXT, BigInt], TEXT, |input| {
            let (positions, lengths) = (input.bigints(1), input.bigints_or(2, i64::MAX));
            input.slices(|row, text| Ok(Some(substring(text, positions.at(row), lengths.at(row)))))
        })
    }),
    function(&["left", "strleft"], 2..=2, |call| end(call, |text, length| split_after(text, length).0)),
    function(&["right", "strright"], 2..=2, |call| end(call, |text, length| last(text, length).unwrap_or(text))),
    function(&["trim"], 1..=2, |call| trim(call, true, true)),
    function(&["ltrim"], 1..=2, |call| trim(call, true, false)),
    function(&["rtrim"], 1..=2, |call| trim(call, false, true)),
    function(&["substring_index"], 3..=3, |call| delimited(call, substring_index)),
    function(&["split_part"], 3..=3, |call| delimited(call, split_part)),
    function(&["parse_url"], 2..=3, parse_url),
];

/// The last `characters` characters, if there are that many.
#[inline]
fn last(text: &str, characters: usize) -> Option<&str> {
    let Some(skipped) = characters.checked_sub(1) else { return Some("") };
    if let Some(start) = text.len().checked_sub(characters).filter(|&start| text.as_bytes()[start..].is_ascii()) {
        return Some(&text[start..]);
    }
    text.char_indices().nth_back(skipped).map(|(offset, _)| &text[offset..])
}

#[inline]
fn substring(text: &str, position: i64, length: i64) -> &str {
    let rest = match position {
        1.. => split_after(text, count(position) - 1).1,
        _ => last(text, position.unsigned_abs() as usize).unwrap_or(""),
    };
    split_after(rest, count(length)).0
}

fn end(call: &Call, cut: impl Fn(&str, usize) -> &str + Send + Sync + 'static) -> Result<Bound> {
    call.strict(&[TEXT, BigInt], TEXT, move |input| {
        let lengths = input.bigints(1);
        input.slices(|row, text| Ok(Some(cut(text, count(lengths.at(row))))))
    })
}

/// Removes any of the characters of the second argument, or else spaces.
fn trim(call: &Call, start: bool, end: bool) -> Result<Bound> {
    let characters = Pattern::with_default(call, 1, " ", |characters| {
        let mut sorted: Vec<char> = characters.chars().collect();
        sorted.sort_unstable();
        Ok(sorted)
    })?;
    call.strict(&[TEXT], TEXT, move |input| {
        let mut characters = characters.read(input);
        input.slices(|row, text| {
            let characters = characters.at(row)?;
            let is_trimmed = |character: char| characters.binary_search(&character).is_ok();
            let text = if start { text.trim_start_matches(is_trimmed) } else { text };
            Ok(Some(if end { text.trim_end_matches(is_trimmed) } else { text }))
        })
    })
}

/// `cut` takes the text, the delimiter, how many delimiters to pass over, and whether to count from the end.
fn delimited(call: &Call, cut: for<'a> fn(&'a str, &str, usize, bool) -> Option<&'a str>) -> Result<Bound> {
    call.strict(&[TEXT, TEXT, BigInt], TEXT, move |input| {
        let (delimiters, numbers) = (input.texts(1), input.bigints(2));
        input.slices(|row, text| {
            let skipped = (numbers.at(row).unsigned_abs() as usize).checked_sub(1);
            Ok(skipped.and_then(|skipped| cut(text, delimiters.at(row), skipped, numbers.at(row) < 0)))
        })
    })
}

fn substring_index<'a>(text: &'a str, delimiter: &str, skipped: usize, from_end: bool) -> Option<&'a str> {
    Some(match delimiter {
        "" => "",
        _ if from_end => {
            text.rmatch_indices(delimiter).nth(skipped).map_or(text, |(at, _)| &text[at + delimiter.len()..])
        }
        _ => text.match_indices(delimiter).nth(skipped).map_or(text, |(at, _)| &text[..at]),
    })
}

fn split_part<'a>(text: &'a str, delimiter: &str, skipped: usize, from_end: bool) -> Option<&'a str> {
    match (delimiter, from_end) {
        ("", false) => text.matches(|_| true).nth(skipped),
        ("", true) => text.rmatches(|_| true).nth(skipped),
        (_, false) => text.split(delimiter).nth(skipped),
        (_, true) => text.rsplit(delimiter).nth(skipped),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum UrlPart {
    Protocol,
    Authority,
    UserInfo,
    Host,
    Port,
    /// The path with the query.
    File,
    Path,
    Query,
    Fragment,
}

impl UrlPart {
    fn named(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_uppercase().as_str() {
            "PROTOCOL" => Self::Protocol,
            "AUTHORITY" => Self::Authority,
            "USERINFO" => Self::UserInfo,
            "HOST" => Self::Host,
            "PORT" => Self::Port,
            "FILE" => Self::File,
            "PATH" => Self::Path,
            "QUERY" => Self::Query,
            "REF" => Self::Fragment,
            _ => {
                let known = "PROTOCOL, AUTHORITY, USERINFO, HOST, PORT, FILE, PATH, QUERY or REF";
                return Err(Error::invalid(format!("unknown part '{name}'; use {known}")));
            }
        })
    }

    fn of(self, url: &str) -> Option<&str> {
        fn split(text: &str, separator: char) -> (&str, Option<&str>) {
            text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
        }
        let (protocol, rest) = url.trim_ascii().split_once("://")?;
        let (rest, fragment) = split(rest, '#');
        let (authority, file) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (user, address) =
            authority.rsplit_once('@').map_or((None, authority), |(user, address)| (Some(user), address));
        // The colons inside the brackets of an IPv6 address do not start a port.
        let host_and_port = address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
        match self {
            Self::Protocol => Some(protocol),
            Self::Authority => Some(authority),
            Self::UserInfo => user,
            Self::Host => Some(host_and_port.map_or(address, |(host, _)| host)),
            Self::Port => host_and_port.map(|(_, port)| port),
            Self::File => Some(file),
            Self::Path => Some(split(file, '?').0),
            Self::Query => split(file, '?').1,
            Self::Fragment => fragment,
        }
    }
}

/// A third argument picks one parameter of the query.
fn parse_url(call: &Call) -> Result<Bound> {
    let part = Pattern::new(call, 1, UrlPart::named)?;
    call.strict(&[TEXT], TEXT, move |input| {
        let (mut parts, keys) = (part.read(input), input.has(2).then(|| input.texts(2)));
        input.slices(|row, url| {
            let part = *parts.at(row)?;
            let Some(keys) = &keys else { return Ok(part.of(url)) };
            let query = part.of(url).filter(|_| part == UrlPart::Query);
            Ok(query
                .and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix(keys.at(row))?.strip_prefix('='))))
        })
    })
}
