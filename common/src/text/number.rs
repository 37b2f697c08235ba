//! Exact numbers read from text.

use super::Unfit;

/// Ten to the power of 0 up to 38.
pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// A number multiplied by a power of ten, and rounded half away from zero.
pub(crate) struct Scaled {
    pub value: i128,
    pub rounded: bool,
}

/// Reads trimmed text, such as `-12.5` or `1e3`, in units of ten to the power of minus `scale`.
#[inline]
pub(crate) fn parse_scaled(text: &[u8], scale: u8) -> Result<Scaled, Unfit> {
    let (negative, unsigned) = split_sign(text);
    match parse_short(unsigned, scale.into()) {
        Some(value) => Ok(Scaled { value: if negative { -value } else { value }, rounded: false }),
        None => parse_any(unsigned, negative, scale),
    }
}

#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// Plain digits that can neither overflow nor need rounding.
#[inline]
fn parse_short(text: &[u8], scale: usize) -> Option<i128> {
    if text.is_empty() || text.len() > 19 || scale > 19 {
        return None;
    }
    let (mut digits, mut decimals) = (0u64, 0);
    for (index, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + u64::from(byte - b'0'),
            b'.' if decimals == 0 && index + 1 < text.len() => decimals = text.len() - index - 1,
            _ => return None,
        }
    }
    Some(i128::from(digits) * POWERS_OF_TEN[scale.checked_sub(decimals)?])
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn parse_exponent(text: &[u8]) -> Result<i64, Unfit> {
    let [b'e' | b'E', signed @ ..] = text else { return if text.is_empty() { Ok(0) } else { Err(Unfit::Malformed) } };
    let (negative, unsigned) = split_sign(signed);
    let (digits @ [_, ..], []) = split_digits(unsigned) else { return Err(Unfit::Malformed) };
    let size = digits.iter().fold(0, |size: i64, digit| (size * 10 + i64::from(digit - b'0')).min(1 << 40));
    Ok(if negative { -size } else { size })
}

fn parse_any(text: &[u8], negative: bool, scale: u8) -> Result<Scaled, Unfit> {
    let (whole, rest) = split_digits(text);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    if whole.is_empty() && fraction.is_empty() {
        return Err(Unfit::Malformed);
    }
    // How many of the digits still to come lie before the point, once it has moved.
    let mut wanted = whole.len() as i64 + parse_exponent(rest)? + i64::from(scale);
    let (mut size, mut rounded) = (0u128, false);
    for digit in whole.iter().chain(fraction).map(|digit| u128::from(digit - b'0')) {
        let next = match wanted {
            1.. => size.checked_mul(10).and_then(|size| size.checked_add(digit)),
            0 => size.checked_add(u128::from(digit >= 5)),
            _ => Some(size),
        };
        size = next.ok_or(Unfit::OutOfRange)?;
        rounded |= wanted <= 0 && digit != 0;
        wanted -= 1;
    }
    if size != 0 && wanted > 0 {
        let power = POWERS_OF_TEN.get(wanted as usize);
        size = power.and_then(|&power| size.checked_mul(power as u128)).ok_or(Unfit::OutOfRange)?;
    }
    let value = if negative { 0i128.checked_sub_unsigned(size) } else { i128::try_from(size).ok() };
    Ok(Scaled { value: value.ok_or(Unfit::OutOfRange)?, rounded })
}
