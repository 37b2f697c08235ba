//! Running totals. Each aggregate is a few lanes, and each lane holds a sum, an extreme, moments or a sketch for each group.
//!
//! A NULL goes in as the lane's identity, so merging two partial results is the same step as adding a row.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::buffer::ScalarBuffer;
use staffa_common::Result;
use staffa_common::byte_view::view_at;
use staffa_common::sketch::Union;
use staffa_segment::Dictionary;

use super::moments::Moments;
use super::sketches::{Items, Sketches};
use crate::vector::{Values, dictionary_of, gather};
use crate::window::Span;

pub const NO_TEXT: u32 = u32::MAX;
/// What a text is taken to need, with its allocation.
const TEXT_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Sum,
    Min,
    Max,
    Union,
}

#[derive(Clone)]
pub enum Lane {
    Int(Vec<i64>),
    Wide(Vec<i128>),
    Float(Vec<f64>),
    Moments(Vec<Moments>),
    /// The least or greatest text so far.
    Text(Vec<Option<Box<[u8]>>>),
    Sketches(Sketches),
}

/// What rows, or partial results, have yet to add to a lane.
pub enum Pending {
    Ones,
    Values(Values),
    Moments(Vec<Moments>),
    Items(Items),
}

/// Values to fold into a lane.
#[derive(Clone, Copy)]
pub enum Addends<'a> {
    /// A 1 for every row.
    Ones,
    Int(&'a [i64]),
    Wide(&'a [i128]),
    Float(&'a [f64]),
    Moments(&'a [Moments]),
    /// [`NO_TEXT`] stands for NULL.
    Coded(&'a [u32], &'a Dictionary),
    Text(&'a [Option<Box<[u8]>>]),
    /// A sketch's items, and which rows have one.
    Items((&'a [u64], Option<&'a [bool]>)),
    Unions(&'a [Union]),
}

/// Where each row goes.
#[derive(Clone, Copy)]
pub enum Groups<'a> {
    /// All of this many rows go to group 0.
    One(usize),
    Each(&'a [u32]),
    /// Row `n` of this many goes to group `n`.
    InOrder(usize),
}

impl Groups<'_> {
    #[inline]
    pub fn of_row(self, row: usize) -> usize {
        match self {
            Self::One(_) => 0,
            Self::Each(groups) => groups[row] as usize,
            Self::InOrder(_) => row,
        }
    }
}

impl Fold {
    pub fn identity(self) -> i64 {
        match self {
            Self::Sum | Self::Union => 0,
            Self::Min => i64::MAX,
            Self::Max => i64::MIN,
        }
    }

    pub fn wide_identity(self) -> i128 {
        match self {
            Self::Sum | Self::Union => 0,
            Self::Min => i128::MAX,
            Self::Max => i128::MIN,
        }
    }
}

impl Pending {
    pub fn addends(&self, rows: Range<usize>) -> Addends<'_> {
        match self {
            Self::Ones => Addends::Ones,
            Self::Values(Values::Int(values)) => Addends::Int(&values[rows]),
            Self::Values(Values::Wide(values)) => Addends::Wide(&values[rows]),
            Self::Values(Values::Float(values)) => Addends::Float(&values[rows]),
            Self::Values(Values::Text(codes, dictionary)) => Addends::Coded(&codes[rows], dictionary),
            Self::Moments(values) => Addends::Moments(&values[rows]),
            Self::Items(items) => Addends::Items(items.slice(rows)),
        }
    }
}

impl Lane {
    pub fn resize(&mut self, groups: usize, fold: Fold) {
        fn grow<T: Copy + Default + PartialEq>(values: &mut Vec<T>, groups: usize, identity: T) {
            // A fresh vector of zeros touches no page until a group does.
            if values.is_empty() { *values = vec![identity; groups] } else { values.resize(groups, identity) }
        }
        match self {
            Self::Int(values) => grow(values, groups, fold.identity()),
            Self::Wide(values) => grow(values, groups, fold.wide_identity()),
            Self::Float(values) => grow(values, groups, 0.0),
            Self::Moments(values) => grow(values, groups, Moments::default()),
            Self::Text(texts) => texts.resize(groups, None),
            Self::Sketches(sketches) => sketches.unions.resize(groups, Union::Null),
        }
    }

    pub fn bytes_per_group(&self) -> usize {
        match self {
            Self::Int(_) | Self::Float(_) => 8,
            Self::Wide(_) => 16,
            Self::Moments(_) => size_of::<Moments>(),
            Self::Text(_) => TEXT_BYTES,
            Self::Sketches(_) => size_of::<Union>(),
        }
    }

    /// Keeps these groups, of which none is named twice.
    pub fn gather(self, groups: &[u32]) -> Self {
        fn take<T: Default>(mut all: Vec<T>, groups: &[u32]) -> Vec<T> {
            groups.iter().map(|&group| std::mem::take(&mut all[group as usize])).collect()
        }
        match self {
            Self::Int(values) => Self::Int(gather(&values, groups)),
            Self::Wide(values) => Self::Wide(gather(&values, groups)),
            Self::Float(values) => Self::Float(gather(&values, groups)),
            Self::Moments(values) => Self::Moments(gather(&values, groups)),
            Self::Text(texts) => Self::Text(take(texts, groups)),
            Self::Sketches(mut sketches) => {
                sketches.unions = take(sketches.unions, groups);
                Self::Sketches(sketches)
            }
        }
    }

    pub fn addends(&self, groups: Range<usize>) -> Addends<'_> {
        match self {
            Self::Int(values) => Addends::Int(&values[groups]),
            Self::Wide(values) => Addends::Wide(&values[groups]),
            Self::Float(values) => Addends::Float(&values[groups]),
            Self::Moments(values) => Addends::Moments(&values[groups]),
            Self::Text(texts) => Addends::Text(&texts[groups]),
            Self::Sketches(sketches) => Addends::Unions(&sketches.unions[groups]),
        }
    }

    pub fn into_pending(self) -> Pending {
        match self {
            Self::Moments(values) => Pending::Moments(values),
            other => Pending::Values(other.into_values()),
        }
    }

    /// The totals that results are read from.
    pub fn into_values(self) -> Values {
        match self {
            Self::Int(values) => Values::Int(ScalarBuffer::from(values)),
            Self::Wide(values) => Values::Wide(ScalarBuffer::from(values)),
            Self::Float(values) => Values::Float(ScalarBuffer::from(values)),
            Self::Moments(values) => Values::Float(values.iter().map(|moments| moments.squares).collect()),
            Self::Sketches(sketches) => sketches.into_values(),
            Self::Text(texts) => {
                let codes = texts.iter().zip(0..).map(|(text, code)| if text.is_some() { code } else { NO_TEXT });
                Values::Text(
                    codes.collect(),
                    dictionary_of(texts.iter().map(|text| text.as_deref().unwrap_or_default())),
                )
            }
        }
    }

    /// Replaces the lane with one total for each frame.
    pub fn slide(&mut self, fold: Fold, frames: &[Span], addends: Addends) {
        let (identity, wide_identity) = (fold.identity(), fold.wide_identity());
        *self = match (&*self, addends, fold) {
            (_, Addends::Ones, _) => Self::Int(frames.iter().map(|frame| frame.len() as i64).collect()),
            (Self::Int(_), Addends::Int(values), Fold::Sum) => {
                Self::Int(slide(frames, values, identity, i64::wrapping_add))
            }
            (_, Addends::Int(values), Fold::Min) => Self::Int(slide(frames, values, identity, i64::min)),
            (_, Addends::Int(values), Fold::Max) => Self::Int(slide(frames, values, identity, i64::max)),
            (_, Addends::Int(values), Fold::Sum) => {
                Self::Wide(slide(frames, values, wide_identity, i128::wrapping_add))
            }
            (_, Addends::Wide(values), Fold::Sum) => {
                Self::Wide(slide(frames, values, wide_identity, i128::wrapping_add))
            }
            (_, Addends::Wide(values), Fold::Min) => Self::Wide(slide(frames, values, wide_identity, i128::min)),
            (_, Addends::Wide(values), Fold::Max) => Self::Wide(slide(frames, values, wide_identity, i128::max)),
            (_, Addends::Moments(values), _) => {
                Self::Moments(slide(frames, values, Moments::default(), Moments::merge))
            }
            (_, Addends::Float(values), _) => Self::Float(slide(frames, values, 0.0, |sum, value| sum + value)),
            _ => unreachable!("stock operators run windows of text and sketches"),
        }
    }

    /// Sums wrap, since each lane was chosen wide enough for them not to.
    pub fn fold(&mut self, fold: Fold, groups: Groups, addends: Addends) -> Result<()> {
        fn each<T: Copy>(values: &[T]) -> impl Iterator<Item = T> {
            values.iter().copied()
        }
        match (self, addends, fold) {
            (Self::Int(lane), Addends::Ones, _) => match groups {
                Groups::One(rows) => lane[0] += rows as i64,
                Groups::Each(groups) => groups.iter().for_each(|&group| lane[group as usize] += 1),
                Groups::InOrder(rows) => lane[..rows].iter_mut().for_each(|count| *count += 1),
            },
            (Self::Int(lane), Addends::Int(values), Fold::Sum) => apply(lane, groups, each(values), i64::wrapping_add),
            (Self::Int(lane), Addends::Int(values), Fold::Min) => apply(lane, groups, each(values), i64::min),
            (Self::Int(lane), Addends::Int(values), Fold::Max) => apply(lane, groups, each(values), i64::max),
            (Self::Wide(lane), Addends::Int(values), _) => {
                apply(lane, groups, each(values).map(i128::from), i128::wrapping_add)
            }
            (Self::Wide(lane), Addends::Wide(values), Fold::Sum) => {
                apply(lane, groups, each(values), i128::wrapping_add)
            }
            (Self::Wide(lane), Addends::Wide(values), Fold::Min) => apply(lane, groups, each(values), i128::min),
            (Self::Wide(lane), Addends::Wide(values), Fold::Max) => apply(lane, groups, each(values), i128::max),
            (Self::Float(lane), Addends::Float(values), _) => {
                apply(lane, groups, each(values), |sum, value| sum + value)
            }
            (Self::Moments(lane), Addends::Moments(values), _) => apply(lane, groups, each(values), Moments::merge),
            (Self::Text(lane), Addends::Coded(codes, dictionary), _) => {
                let values = dictionary.values();
                let headed = |code: usize| ((values.views()[code] >> 32) as u32, values.value(code));
                let texts = codes.iter().map(|&code| (code != NO_TEXT).then(|| headed(code as usize)));
                fold_text(lane, fold, groups, texts);
            }
            (Self::Text(lane), Addends::Text(texts), _) => {
                fold_text(lane, fold, groups, texts.iter().map(|text| text.as_deref().map(|text| (head(text), text))))
            }
            (Self::Sketches(lane), Addends::Items((items, present)), _) => lane.add_items(groups, items, present),
            (Self::Sketches(lane), Addends::Coded(codes, dictionary), _) => {
                lane.add_stored(groups, codes, dictionary)?
            }
            (Self::Sketches(lane), Addends::Unions(unions), _) => lane.add_unions(groups, unions),
            _ => unreachable!("a lane is made for the values that it is given"),
        }
        Ok(())
    }
}

/// What sketches hold beyond [`Lane::bytes_per_group`].
pub fn sketch_bytes(lanes: &mut [Lane]) -> usize {
    lanes.iter_mut().map(|lane| if let Lane::Sketches(sketches) = lane { sketches.heap_bytes() } else { 0 }).sum()
}

/// The first four bytes, as a view holds them.
#[inline]
fn head(text: &[u8]) -> u32 {
    text.first_chunk().map_or_else(|| (view_at(text, 0, 0) >> 32) as u32, |bytes| u32::from_le_bytes(*bytes))
}

/// Each text comes with its [`head`], which settles most comparisons without a visit to the rest.
fn fold_text<'a>(
    lane: &mut [Option<Box<[u8]>>],
    fold: Fold,
    groups: Groups,
    texts: impl Iterator<Item = Option<(u32, &'a [u8])>>,
) {
    let better = if fold == Fold::Min { Ordering::Less } else { Ordering::Greater };
    for (row, (own, text)) in texts.enumerate().filter_map(|(row, text)| Some((row, text?))) {
        let best = &mut lane[groups.of_row(row)];
        if best
            .as_deref()
            .is_none_or(|best| own.swap_bytes().cmp(&head(best).swap_bytes()).then_with(|| text.cmp(best)) == better)
        {
            *best = Some(text.into());
        }
    }
}

#[inline(always)]
fn apply<T: Copy>(lane: &mut [T], groups: Groups, values: impl Iterator<Item = T>, combine: impl Fn(T, T) -> T) {
    match groups {
        Groups::One(_) => lane[0] = values.fold(lane[0], combine),
        Groups::Each(groups) => {
            for (&group, value) in groups.iter().zip(values) {
                let total = &mut lane[group as usize];
                *total = combine(*total, value);
            }
        }
        Groups::InOrder(_) => lane.iter_mut().zip(values).for_each(|(total, value)| *total = combine(*total, value)),
    }
}

/// Folds each frame in constant time on average, and never subtracts, so it serves minimums and keeps floats exact.
///
/// A frame is a head, whose suffixes are all folded ahead, and a tail that grows. When the head is used up, the frame
/// becomes the next head.
fn slide<Input: Copy, T: Copy + From<Input>>(
    frames: &[Span],
    values: &[Input],
    identity: T,
    combine: impl Fn(T, T) -> T,
) -> Vec<T> {
    let (mut suffixes, mut head_end, mut tail, mut tail_end) = (vec![identity], 0, identity, 0);
    let total = |frame: &Span| {
        let (start, end) = (frame.start as usize, frame.end as usize);
        if start >= end {
            return identity;
        }
        if start > head_end {
            suffixes.truncate(1);
            values[start..end]
                .iter()
                .rev()
                .for_each(|&value| suffixes.push(combine(value.into(), suffixes[suffixes.len() - 1])));
            (head_end, tail, tail_end) = (end, identity, end);
        }
        tail = values[tail_end..end].iter().fold(tail, |tail, &value| combine(tail, value.into()));
        tail_end = end;
        combine(suffixes[head_end - start], tail)
    };
    frames.iter().map(total).collect()
}
