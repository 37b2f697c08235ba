//! Functions that build new text.

use std::io::Write;

use memchr::memmem::Finder;
use staffa_common::DataType::{BigInt, Double};
use staffa_common::Result;
use staffa_common::text::write_decimal;

use super::{TEXT, count, split_after};
use crate::bind::{Bound, Call, Function, MANY, function};
use crate::input::{append, check_length};
use crate::numbers::operand_type;
use crate::numbers::rounding::Rounding;
use crate::pattern::Pattern;

/// The most decimals that `format` shows, as in MySQL.
const MAX_FORMAT_DECIMALS: i64 = 30;

pub static FUNCTIONS: &[Function] = &[
    function(&["concat"], 1..=MANY, concat),
    function(&["concat_ws"], 2..=MANY, concat_with_separator),
    function(&["lower", "lcase"], 1..=1, |call| change_case(call, u8::to_ascii_lowercase, char::to_lowercase)),
    function(&["upper", "ucase"], 1..=1, |call| change_case(call, u8::to_ascii_uppercase, char::to_uppercase)),
    function(&["initcap"], 1..=1, |call| rewrite(call, capitalize)),
    function(&["reverse"], 1..=1, |call| rewrite(call, |text, result| push_characters(result, text.chars().rev()))),
    function(&["lpad"], 2..=3, |call| pad(call, true)),
    function(&["rpad"], 2..=3, |call| pad(call, false)),
    function(&["repeat"], 2..=2, |call| {
        call.strict(&[TEXT, BigInt], TEXT, |input| {
            let (texts, counts) = (input.texts(0), input.bigints(1));
            input.build(|row, result| repeat(result, texts.at(row), count(counts.at(row))).map(|()| true))
        })
    }),
    function(&["space"], 1..=1, |call| {
        call.strict(&[BigInt], TEXT, |input| {
            let counts = input.bigints(0);
            input.build(|row, result| repeat(result, " ", count(counts.at(row))).map(|()| true))
        })
    }),
    function(&["replace"], 3..=3, replace),
    function(&["char"], 1..=MANY, from_code_points),
    function(&["format"], 2..=2, format_number),
    function(&["uuid"], 0..=0, |call| {
        call.strict(&[], TEXT, |input| {
            input.build(|_, result| Ok(write!(result, "{}", uuid::Uuid::new_v4()).map(|()| true)?))
        })
    })
    .volatile(),
];

fn push_characters(result: &mut Vec<u8>, characters: impl IntoIterator<Item = char>) {
    for character in characters {
        result.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
}

fn concat(call: &Call) -> Result<Bound> {
    call.strict(&[TEXT], TEXT, |input| {
        let parts: Vec<_> = (0..input.arrays.len()).map(|index| input.texts(index)).collect();
        input.build(|row, result| parts.iter().try_for_each(|part| append(result, part.at(row))).map(|()| true))
    })
}

/// NULL parts are skipped; only a NULL separator gives NULL.
fn concat_with_separator(call: &Call) -> Result<Bound> {
    call.lenient(&[TEXT], TEXT, |input| {
        let separators = input.texts(0);
        let parts: Vec<_> = (1..input.arrays.len()).map(|index| input.texts(index)).collect();
        input.build(|row, result| {
            let Some(separator) = separators.non_null(row) else { return Ok(false) };
            for (index, part) in parts.iter().filter_map(|part| part.non_null(row)).enumerate() {
                append(result, if index == 0 { "" } else { separator })?;
                append(result, part)?;
            }
            Ok(true)
        })
    })
}

fn rewrite(call: &Call, write: impl Fn(&str, &mut Vec<u8>) + Send + Sync + 'static) -> Result<Bound> {
    call.strict(&[TEXT], TEXT, move |input| {
        let texts = input.texts(0);
        input.build(|row, result| {
            write(texts.at(row), result);
            Ok(true)
        })
    })
}

fn change_case<Characters: Iterator<Item = char>>(
    call: &Call,
    ascii: impl Fn(&u8) -> u8 + Send + Sync + 'static,
    unicode: impl Fn(char) -> Characters + Send + Sync + 'static,
) -> Result<Bound> {
    rewrite(call, move |text, result| {
        if text.is_ascii() {
            result.extend(text.as_bytes().iter().map(&ascii));
        } else {
            push_characters(result, text.chars().flat_map(&unicode));
        }
    })
}

fn capitalize(text: &str, result: &mut Vec<u8>) {
    let mut in_word = false;
    for character in text.chars() {
        if in_word {
            push_characters(result, character.to_lowercase());
        } else {
            push_characters(result, character.to_uppercase());
        }
        in_word = character.is_alphanumeric();
    }
}

fn repeat(result: &mut Vec<u8>, text: &str, times: usize) -> Result<()> {
    let (start, bytes) = (result.len(), text.len().saturating_mul(times));
    check_length(start.saturating_add(bytes))?;
    if bytes > 0 {
        result.extend_from_slice(text.as_bytes());
    }
    // Doubling takes few copies, however short the text is.
    while result.len() < start + bytes {
        let written = result.len() - start;
        result.extend_from_within(start..start + written.min(bytes - written));
    }
    Ok(())
}

/// Text that is longer than the wanted length is cut to it.
fn pad(call: &Call, at_start: bool) -> Result<Bound> {
    call.strict(&[TEXT, BigInt, TEXT], TEXT, move |input| {
        let (texts, lengths, fillers) = (input.texts(0), input.bigints(1), input.has(2).then(|| input.texts(2)));
        input.build(|row, result| {
            let Ok(length) = usize::try_from(lengths.at(row)) else { return Ok(false) };
            let text = split_after(texts.at(row), length).0;
            let filler = fillers.as_ref().map_or(" ", |fillers| fillers.at(row));
            let (missing, filler_length) = (length - text.chars().count(), filler.chars().count().max(1));
            append(result, if at_start { "" } else { text })?;
            repeat(result, filler, missing / filler_length)?;
            append(result, split_after(filler, missing % filler_length).0)?;
            append(result, if at_start { text } else { "" })?;
            Ok(true)
        })
    })
}

fn replace(call: &Call) -> Result<Bound> {
    let old = Pattern::new(call, 1, |old| Ok(Finder::new(old).into_owned()))?;
    call.strict(&[TEXT], TEXT, move |input| {
        let (texts, mut olds, news) = (input.texts(0), old.read(input), input.texts(2));
        input.build(|row, result| {
            let (text, old) = (texts.at(row), olds.at(row)?);
            let mut copied = 0;
            while let Some(length) = old.find(&text.as_bytes()[copied..]).filter(|_| !old.needle().is_empty()) {
                append(result, &text.as_bytes()[copied..][..length])?;
                append(result, news.at(row))?;
                copied += length + old.needle().len();
            }
            append(result, &text[copied..]).map(|()| true)
        })
    })
}

fn from_code_points(call: &Call) -> Result<Bound> {
    call.strict(&[BigInt], TEXT, |input| {
        let codes: Vec<_> = (0..input.arrays.len()).map(|index| input.bigints(index)).collect();
        input.build(|row, result| {
            Ok(codes.iter().all(|code| {
                let character = u32::try_from(code.at(row)).ok().and_then(char::from_u32);
                push_characters(result, character);
                character.is_some()
            }))
        })
    })
}

/// Rounds a number and puts commas between its thousands.
fn format_number(call: &Call) -> Result<Bound> {
    let number = operand_type(call, 0)?;
    call.strict(&[number, BigInt], TEXT, move |input| {
        let decimals = input.bigints(1);
        let decimals = |row| decimals.at(row).clamp(0, MAX_FORMAT_DECIMALS);
        if number == Double {
            let values = input.doubles(0);
            return input.build(|row, result| {
                write!(
                    result,
                    "{:.*}",
                    decimals(row) as usize,
                    Rounding::Nearest.double(values.at(row), decimals(row))
                )?;
                group_thousands(result);
                Ok(true)
            });
        }
        let values = input.unscaled(0);
        input.build(|row, result| {
            let scale = number.scale().min(decimals(row) as u8);
            let rounded = Rounding::Nearest.exact(values.at(row), number.scale(), scale.into(), scale);
            write_decimal(rounded.ok_or_else(|| input.overflow(row))?, scale, result);
            append(result, if scale == 0 && decimals(row) > 0 { "." } else { "" })?;
            repeat(result, "0", decimals(row) as usize - usize::from(scale))?;
            group_thousands(result);
            Ok(true)
        })
    })
}

fn group_thousands(number: &mut Vec<u8>) {
    let start = usize::from(number.starts_with(b"-"));
    let mut end = start + number[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    while end > start + 3 {
        end -= 3;
        number.insert(end, b',');
    }
}
