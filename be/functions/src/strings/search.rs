//! Measuring and searching text, plainly and by regular expression.

use memchr::memmem::Finder;
use regex::{Regex, RegexBuilder};
use staffa_common::DataType::{BigInt, Boolean, Int};
use staffa_common::{DataType, Error, ErrorKind, Result};

use super::{TEXT, count, split_after};
use crate::bind::{Bound, Call, Function, function};
use crate::coercion::BINARY;
use crate::input::{Output, append};
use crate::pattern::Pattern;

const MAX_REPLACEMENT_WORK: usize = 16 << 20;

pub static FUNCTIONS: &[Function] = &[
    function(&["length", "octet_length"], 1..=1, |call| of_bytes(call, Int, |bytes| bytes.len() as i32)),
    function(&["ascii"], 1..=1, |call| of_bytes(call, Int, |bytes| bytes.first().map_or(0, |&byte| i32::from(byte)))),
    function(&["char_length", "character_length"], 1..=1, |call| {
        call.strict(&[TEXT], Int, |input| {
            let texts = input.texts(0);
            input.each(|row| Ok(Some(characters(texts.at(row)) as i32)))
        })
    }),
    function(&["starts_with"], 2..=2, |call| of_pair(call, Boolean, |text, start| text.starts_with(start))),
    function(&["ends_with"], 2..=2, |call| of_pair(call, Boolean, |text, end| text.ends_with(end))),
    function(&["strcmp"], 2..=2, |call| of_pair(call, Int, |left, right| left.cmp(right) as i32)),
    function(&["instr"], 2..=2, |call| locating(call, 1, 0)),
    function(&["locate", "position"], 2..=3, |call| locating(call, 0, 1)),
    function(&["find_in_set"], 2..=2, |call| {
        of_pair(call, Int, |wanted, list| {
            let position = list.split(',').position(|item| item == wanted).filter(|_| !list.is_empty());
            position.map_or(0, |position| position as i32 + 1)
        })
    }),
    function(&["regexp", "rlike", "regexp_like"], 2..=2, regexp_matches),
    function(&["regexp_extract"], 2..=3, regexp_extract),
    function(&["regexp_replace"], 3..=3, regexp_replace),
];

pub(super) fn of_bytes<R: Output>(
    call: &Call,
    result: DataType,
    compute: impl Fn(&[u8]) -> R + Send + Sync + 'static,
) -> Result<Bound> {
    call.strict(&[BINARY], result, move |input| {
        let values = input.binaries(0);
        input.each(|row| Ok(Some(compute(values.at(row)))))
    })
}

fn of_pair<R: Output>(
    call: &Call,
    result: DataType,
    compute: impl Fn(&str, &str) -> R + Send + Sync + 'static,
) -> Result<Bound> {
    call.strict(&[TEXT], result, move |input| {
        let (lefts, rights) = (input.texts(0), input.texts(1));
        input.each(|row| Ok(Some(compute(lefts.at(row), rights.at(row)))))
    })
}

/// Counting is slow to start on short text, and most text is ASCII.
#[inline(always)]
fn characters(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

fn locating(call: &Call, wanted_index: usize, text_index: usize) -> Result<Bound> {
    let wanted = Pattern::new(call, wanted_index, |wanted| Ok(Finder::new(wanted).into_owned()))?;
    call.strict(&[TEXT, TEXT, BigInt], Int, move |input| {
        let (mut finders, texts, starts) = (wanted.read(input), input.texts(text_index), input.bigints_or(2, 1));
        input.each(|row| Ok(Some(locate(finders.at(row)?, texts.at(row), count(starts.at(row))))))
    })
}

/// The position of the first match at or after `start`; 0 if there is none.
#[inline(always)]
fn locate(wanted: &Finder, text: &str, start: usize) -> i32 {
    let Some(skipped) = start.checked_sub(1) else { return 0 };
    let (before, rest) = if skipped == 0 { ("", text) } else { split_after(text, skipped) };
    match wanted.find(rest.as_bytes()) {
        Some(_) if rest.is_empty() && characters(before) < skipped => 0,
        Some(offset) => (start + characters(&rest[..offset])) as i32,
        None => 0,
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    RegexBuilder::new(pattern).dot_matches_new_line(true).build().map_err(|error| {
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::invalid(format!("invalid regular expression '{pattern}': {cause}"))
    })
}

fn regexp_matches(call: &Call) -> Result<Bound> {
    let pattern = Pattern::new(call, 1, compile)?;
    call.strict(&[TEXT], Boolean, move |input| {
        let (texts, mut patterns) = (input.texts(0), pattern.read(input));
        input.each(|row| Ok(Some(patterns.at(row)?.is_match(texts.at(row)))))
    })
}

/// Gives the empty string if nothing matches. The group is 1 unless given; 0 is the whole match.
fn regexp_extract(call: &Call) -> Result<Bound> {
    let pattern = Pattern::new(call, 1, compile)?;
    call.strict(&[TEXT, TEXT, BigInt], TEXT, move |input| {
        let (mut patterns, groups) = (pattern.read(input), input.bigints_or(2, 1));
        let mut reused = pattern.constant.as_ref().map(Regex::capture_locations);
        input.slices(|row, text| {
            let (regex, mut fresh) = (patterns.at(row)?, None);
            let locations = reused.as_mut().unwrap_or_else(|| fresh.insert(regex.capture_locations()));
            let group = usize::try_from(groups.at(row)).ok().filter(|&group| group < locations.len());
            let found = regex.captures_read(locations, text).and(group).and_then(|group| locations.get(group));
            Ok(Some(found.map_or("", |(start, end)| &text[start..end])))
        })
    })
}

/// Replaces every match. In the replacement, `\0` to `\9` stand for groups and `\\` for a backslash.
fn regexp_replace(call: &Call) -> Result<Bound> {
    let pattern = Pattern::new(call, 1, compile)?;
    call.strict(&[TEXT], TEXT, move |input| {
        let (texts, mut patterns, replacements) = (input.texts(0), pattern.read(input), input.texts(2));
        let mut reused = pattern.constant.as_ref().map(Regex::capture_locations);
        input.build(|row, result| {
            let (text, regex, replacement, mut fresh) = (texts.at(row), patterns.at(row)?, replacements.at(row), None);
            let locations = reused.as_mut().unwrap_or_else(|| fresh.insert(regex.capture_locations()));
            let (mut copied, names_groups) = (0, replacement.contains('\\'));
            for (earlier, found) in regex.find_iter(text).enumerate() {
                // Empty groups add nothing to the result, so its length alone does not bound the work.
                if earlier * replacement.len() > MAX_REPLACEMENT_WORK {
                    let message = format!("matches times the replacement's bytes exceed {MAX_REPLACEMENT_WORK}");
                    return Err(Error::new(ErrorKind::LimitExceeded, message));
                }
                append(result, &text[copied..found.start()])?;
                if names_groups {
                    regex.captures_read_at(locations, text, found.start());
                }
                expand(replacement, |group| locations.get(group).map_or("", |(start, end)| &text[start..end]), result)?;
                copied = found.end();
            }
            append(result, &text[copied..]).map(|()| true)
        })
    })
}

fn expand<'a>(replacement: &'a str, group: impl Fn(usize) -> &'a str, result: &mut Vec<u8>) -> Result<()> {
    let mut rest = replacement;
    while let Some((before, after)) = rest.split_once('\\') {
        let (piece, used) = match after.bytes().next() {
            Some(digit @ b'0'..=b'9') => (group(usize::from(digit - b'0')), 1),
            next => ("\\", usize::from(next == Some(b'\\'))),
        };
        append(result, before)?;
        append(result, piece)?;
        rest = &after[used..];
    }
    append(result, rest)
}
