//! Numbers as people write them.

use std::fmt::Write;

use crate::DecimalMark;

/// Digits that a DOUBLE always keeps.
const DOUBLE_DIGITS: usize = 15;
/// The most digits that programs print of one.
const MAX_PRINTED_DIGITS: usize = 20;
/// What can stand between thousands, besides the mark that is not the decimal one.
const GROUP_MARKS: [&str; 6] = ["'", "\u{2019}", "\u{a0}", "\u{202f}", "\u{2009}", " "];

pub(super) struct Number<'a> {
    is_negative: bool,
    /// With any marks between thousands.
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i32,
    /// Digits before the point, without leading zeros.
    significant_whole: usize,
    /// Whether the server would not read it as it stands.
    pub needs_respelling: bool,
    /// Whether it has a point or a comma, and so means something else under the other decimal mark.
    pub depends_on_mark: bool,
    /// Whether it may well be a code, a telephone number or an address.
    pub is_doubtful: bool,
}

#[inline]
fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

impl<'a> Number<'a> {
    #[inline]
    pub fn read(text: &'a [u8], mark: DecimalMark) -> Option<Self> {
        let (decimal, thousands) = if mark == DecimalMark::Point { (b'.', ",") } else { (b',', ".") };
        let (unsigned, is_negative, is_ledger_sign, is_odd_sign) = match text {
            [b'-', rest @ ..] => (rest, true, false, false),
            [b'+', rest @ ..] => (rest, false, false, false),
            [0xe2, 0x88, 0x92, rest @ ..] => (rest, true, false, true),
            [b'(', rest @ .., b')'] | [rest @ .., b'-'] => (rest, true, true, true),
            _ => (text, false, false, false),
        };
        let (first, mut rest) = split_digits(unsigned);
        let zeros = first.iter().take_while(|&&digit| digit == b'0').count();
        let (mut groups, mut group_mark) = (0, "");
        if rest.len() > 3 && rest[0] != decimal && (1..=3).contains(&first.len()) && zeros == 0 {
            group_mark = [thousands]
                .into_iter()
                .chain(GROUP_MARKS)
                .find(|mark| rest.starts_with(mark.as_bytes()))
                .unwrap_or(thousands);
            while let Some(([_, _, _], after)) = rest.strip_prefix(group_mark.as_bytes()).map(split_digits) {
                (groups, rest) = (groups + 1, after);
            }
        }
        let whole = &unsigned[..unsigned.len() - rest.len()];
        let has_mark = rest.first() == Some(&decimal);
        let (fraction, rest) = if has_mark { split_digits(&rest[1..]) } else { (&[][..], rest) };
        let exponent = match rest {
            _ if whole.is_empty() && fraction.is_empty() => return None,
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse::<i16>().ok()?.into(),
            _ => return None,
        };
        let is_odd_whole = || {
            (is_ledger_sign && groups == 0)
                || (text[0] == b'+' && whole.len() >= 7)
                || (groups > 0 && group_mark == " ")
                || (groups == 3 && group_mark == ".")
                || has_mark
                || matches!(rest, [b'E', b'0'..=b'9', ..])
        };
        Some(Self {
            is_negative,
            whole,
            fraction,
            exponent,
            significant_whole: first.len() - zeros + 3 * groups,
            needs_respelling: is_odd_sign || groups > 0 || (has_mark && decimal == b','),
            depends_on_mark: has_mark || (groups > 0 && group_mark == thousands),
            is_doubtful: (zeros > 0 && first.len() > 1) || (fraction.is_empty() && is_odd_whole()),
        })
    }

    /// The digits that it needs before the point.
    pub fn whole_digits(&self) -> usize {
        self.significant_whole.saturating_add_signed(self.exponent as isize)
    }

    /// The digits that it has after the point.
    pub fn scale(&self) -> usize {
        self.fraction.len().saturating_add_signed(-self.exponent as isize)
    }

    /// Appends it as the server reads it.
    pub fn write(&self, text: &mut Vec<u8>) {
        if self.is_negative {
            text.push(b'-');
        }
        text.extend(self.whole.iter().filter(|byte| byte.is_ascii_digit()));
        if !self.fraction.is_empty() {
            text.push(b'.');
            text.extend_from_slice(self.fraction);
        }
        if self.exponent != 0 {
            text.push(b'e');
            text.extend_from_slice(itoa::Buffer::new().format(self.exponent).as_bytes());
        }
    }

    /// Whether the nearest DOUBLE prints with the same digits.
    #[inline]
    pub fn fits_double(&self, scratch: &mut (Vec<u8>, String)) -> bool {
        (self.significant_whole + self.fraction.len() <= DOUBLE_DIGITS && self.exponent.abs() < 290)
            || self.survives_double(scratch)
    }

    fn survives_double(&self, (text, printed): &mut (Vec<u8>, String)) -> bool {
        fn digits(text: &[u8]) -> impl Iterator<Item = &u8> {
            text.iter()
                .take_while(|&&byte| byte != b'e')
                .filter(|byte| byte.is_ascii_digit())
                .skip_while(|&&digit| digit == b'0')
        }
        text.clear();
        self.write(text);
        let Ok(double) = staffa_common::text::parse_float(text, staffa_common::DataType::Double) else { return false };
        let count = digits(text).count();
        let mut prints_alike = |arguments: std::fmt::Arguments| {
            printed.clear();
            printed.write_fmt(arguments).is_ok() && digits(printed.as_bytes()).eq(digits(text))
        };
        // Programs print the fewest digits that identify a DOUBLE, or a fixed number of them.
        prints_alike(format_args!("{double:e}"))
            || (count <= MAX_PRINTED_DIGITS && prints_alike(format_args!("{double:.*e}", count.saturating_sub(1))))
    }
}
