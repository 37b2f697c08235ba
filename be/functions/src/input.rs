//! One batch of arguments, and the loops that turn it into a result.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Float64Array, StringViewArray, UInt32Array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use staffa_common::byte_view::{INLINE_BYTES, nulls_at, view_at, view_in};
use staffa_common::text::format_value;
use staffa_common::time_zone::TimeZone;
use staffa_common::types::{MAX_STRING_BYTES, MICROS_PER_DAY};
use staffa_common::value::{binary_array, byte_views, integer_array, map_integers};
use staffa_common::{DataType, Error, ErrorKind, Result, Value};

/// How much more text than `BATCH_GROWTH_FACTOR` times its arguments one batch may produce.
const BATCH_GROWTH_BYTES: usize = 256 << 20;
const BATCH_GROWTH_FACTOR: usize = 4;
/// A view's offset has 32 bits, so a batch's text starts another buffer past this.
const BUFFER_BYTES: usize = 1 << 30;

/// Repeats an array of one row; an array of `rows` rows is returned as it is.
pub fn broadcast(array: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    if array.len() == rows { Ok(array.clone()) } else { Ok(take(array, &UInt32Array::from_value(0, rows), None)?) }
}

/// Sends every row of a constant to its one slot, without a branch.
fn row_mask(length: usize) -> usize {
    if length == 1 { 0 } else { usize::MAX }
}

/// Refuses a string that would be longer than any column holds.
#[inline]
pub fn check_length(bytes: usize) -> Result<()> {
    if bytes <= MAX_STRING_BYTES as usize {
        return Ok(());
    }
    Err(too_long())
}

#[cold]
fn too_long() -> Error {
    Error::new(ErrorKind::LimitExceeded, format!("the result is longer than {MAX_STRING_BYTES} bytes"))
}

#[inline]
pub fn append(result: &mut Vec<u8>, text: impl AsRef<[u8]>) -> Result<()> {
    check_length(result.len() + text.as_ref().len())?;
    result.extend_from_slice(text.as_ref());
    Ok(())
}

pub struct Numbers<N: ArrowNativeType> {
    values: ScalarBuffer<N>,
    mask: usize,
}

impl<N: ArrowNativeType> Numbers<N> {
    fn new(values: ScalarBuffer<N>) -> Self {
        Self { mask: row_mask(values.len()), values }
    }

    #[inline]
    pub fn at(&self, row: usize) -> N {
        self.values[row & self.mask]
    }
}

pub struct Texts<'a> {
    array: &'a StringViewArray,
    mask: usize,
}

impl<'a> Texts<'a> {
    #[inline]
    pub fn at(&self, row: usize) -> &'a str {
        self.array.value(row & self.mask)
    }

    #[inline]
    pub fn non_null(&self, row: usize) -> Option<&'a str> {
        self.array.is_valid(row & self.mask).then(|| self.at(row))
    }
}

pub struct Binaries {
    array: BinaryViewArray,
    mask: usize,
}

impl Binaries {
    #[inline]
    pub fn at(&self, row: usize) -> &[u8] {
        self.array.value(row & self.mask)
    }

    #[inline]
    pub fn non_null(&self, row: usize) -> Option<&[u8]> {
        self.array.is_valid(row & self.mask).then(|| self.at(row))
    }
}

/// A Rust type in which kernels compute their results.
pub trait Output: Default {
    fn array(values: Vec<Self>, data_type: DataType, nulls: Option<NullBuffer>) -> ArrayRef;
}

macro_rules! integer_outputs {
    ($($native:ty),*) => {$(
        impl Output for $native {
            fn array(values: Vec<Self>, data_type: DataType, nulls: Option<NullBuffer>) -> ArrayRef {
                integer_array(data_type, values.into_iter().map(i128::from), nulls)
            }
        }
    )*};
}
integer_outputs!(bool, i32, i64, i128);

impl Output for f64 {
    fn array(values: Vec<Self>, _: DataType, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(Float64Array::new(values.into(), nulls))
    }
}

pub struct Overflow;

/// The result of arithmetic on one row; `None` is NULL.
pub type Checked<N> = Result<Option<N>, Overflow>;

/// Converted arguments, each of `rows` rows or of one.
pub struct Input<'a> {
    pub arrays: Vec<ArrayRef>,
    pub types: &'a [DataType],
    pub return_type: DataType,
    pub rows: usize,
    /// Rows whose result is NULL because an argument is.
    pub nulls: Option<NullBuffer>,
    pub zone: TimeZone,
}

impl Input<'_> {
    pub fn has(&self, index: usize) -> bool {
        index < self.arrays.len()
    }

    pub fn full(&self, index: usize) -> Result<ArrayRef> {
        broadcast(&self.arrays[index], self.rows)
    }

    pub fn bigints(&self, index: usize) -> Numbers<i64> {
        Numbers::new(self.arrays[index].as_primitive::<Int64Type>().values().clone())
    }

    pub fn bigints_or(&self, index: usize, default: i64) -> Numbers<i64> {
        if self.has(index) { self.bigints(index) } else { Numbers::new(vec![default].into()) }
    }

    pub fn doubles(&self, index: usize) -> Numbers<f64> {
        Numbers::new(self.arrays[index].as_primitive::<Float64Type>().values().clone())
    }

    /// Any integer, or a decimal without its point.
    pub fn unscaled(&self, index: usize) -> Numbers<i128> {
        Numbers::new(match self.arrays[index].as_primitive_opt::<Decimal128Type>() {
            Some(decimals) => decimals.values().clone(),
            None => map_integers(&self.arrays[index], |value| value).into(),
        })
    }

    /// A DATE or DATETIME, as days since 1970.
    pub fn days(&self, index: usize) -> Numbers<i32> {
        Numbers::new(match self.arrays[index].as_primitive_opt::<Date32Type>() {
            Some(dates) => dates.values().clone(),
            None => self.micros(index).values.iter().map(|micros| micros.div_euclid(MICROS_PER_DAY) as i32).collect(),
        })
    }

    /// A DATE or DATETIME, as microseconds since 1970.
    pub fn micros(&self, index: usize) -> Numbers<i64> {
        Numbers::new(match self.arrays[index].as_primitive_opt::<Date32Type>() {
            Some(dates) => dates.values().iter().map(|&days| i64::from(days).wrapping_mul(MICROS_PER_DAY)).collect(),
            None => self.arrays[index].as_primitive::<TimestampMicrosecondType>().values().clone(),
        })
    }

    pub fn texts(&self, index: usize) -> Texts<'_> {
        Texts { array: self.arrays[index].as_string_view(), mask: row_mask(self.arrays[index].len()) }
    }

    pub fn binaries(&self, index: usize) -> Binaries {
        Binaries { array: byte_views(&self.arrays[index]), mask: row_mask(self.arrays[index].len()) }
    }

    #[inline]
    fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    pub fn overflow(&self, row: usize) -> Error {
        let values =
            self.arrays.iter().zip(self.types).map(|(array, &data_type)| {
                format_value(&Value::from_array(array, row & row_mask(array.len())), data_type)
            });
        let (values, result) = (values.collect::<Vec<_>>().join(" and "), self.return_type);
        Error::new(ErrorKind::Overflow, format!("overflow: the result for {values} is out of range for {result}"))
    }

    /// Computes every slot of the only argument that varies, NULL or not, in a loop without branches.
    pub fn map<N: ArrowNativeType, R: Output>(
        &self,
        numbers: Numbers<N>,
        compute: impl Fn(N) -> R,
    ) -> Result<ArrayRef> {
        let values = numbers.values.iter().map(|&value| compute(value)).collect();
        Ok(R::array(values, self.return_type, self.nulls.clone()))
    }

    /// Computes each row that is not NULL already; `None` makes it NULL.
    pub fn each<R: Output>(&self, compute: impl FnMut(usize) -> Result<Option<R>>) -> Result<ArrayRef> {
        self.each_value(compute).map(|(values, nulls)| R::array(values, self.return_type, nulls))
    }

    #[inline(always)]
    fn each_value<R: Default>(
        &self,
        mut compute: impl FnMut(usize) -> Result<Option<R>>,
    ) -> Result<(Vec<R>, Option<NullBuffer>)> {
        let (mut values, mut nulls) = (Vec::with_capacity(self.rows), Vec::new());
        for row in 0..self.rows {
            let value = if self.is_valid(row) { compute(row)? } else { None };
            values.push(value.unwrap_or_else(|| {
                nulls.push(row);
                R::default()
            }));
        }
        Ok((values, nulls_at(self.rows, nulls)))
    }

    pub fn each_checked<R: Output>(&self, compute: impl Fn(usize) -> Checked<R>) -> Result<ArrayRef> {
        self.each(|row| compute(row).map_err(|Overflow| self.overflow(row)))
    }

    /// Arithmetic on two arguments. The first pass ignores NULLs, so `compute` must not panic on any values.
    /// Only if some slot overflows or gives NULL does a second pass go row by row.
    pub fn zip<N: ArrowNativeType, R: Output>(
        &self,
        (left, right): (Numbers<N>, Numbers<N>),
        compute: impl Fn(N, N) -> Checked<R>,
    ) -> Result<ArrayRef> {
        let mut all_plain = true;
        let mut plain = |left, right| {
            let value = compute(left, right).ok().flatten();
            all_plain &= value.is_some();
            value.unwrap_or_default()
        };
        let values = match (&*left.values, &*right.values) {
            (lefts, &[right]) => lefts.iter().map(|&left| plain(left, right)).collect(),
            (&[left], rights) => rights.iter().map(|&right| plain(left, right)).collect(),
            (lefts, rights) => lefts.iter().zip(rights).map(|(&left, &right)| plain(left, right)).collect(),
        };
        if all_plain {
            return Ok(R::array(values, self.return_type, self.nulls.clone()));
        }
        self.each_checked(|row| compute(left.at(row), right.at(row)))
    }

    /// Builds new text, binary or sketch values. `write` fills an empty buffer, or returns false for NULL.
    pub fn build(&self, mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool>) -> Result<ArrayRef> {
        let argument_bytes = self.arrays.iter().map(|array| array.get_buffer_memory_size()).sum::<usize>();
        let mut budget = BATCH_GROWTH_BYTES + BATCH_GROWTH_FACTOR * argument_bytes;
        let (mut value, mut long, mut buffers, mut short_bits) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let (views, nulls) = self.each_value(|row| {
            value.clear();
            if !write(row, &mut value)? {
                return Ok(None);
            }
            if !self.return_type.is_sketch() {
                check_length(value.len())?;
            }
            budget = budget.checked_sub(value.len()).ok_or_else(|| {
                let limit = BATCH_GROWTH_BYTES >> 20;
                Error::new(ErrorKind::LimitExceeded, format!("one batch of rows grows by more than {limit} MiB"))
            })?;
            if long.len() > BUFFER_BYTES {
                buffers.push(Buffer::from_vec(std::mem::take(&mut long)));
            }
            let view = view_in(&value, &mut long);
            let is_long = value.len() > INLINE_BYTES;
            short_bits |= if is_long { 0 } else { view };
            Ok(Some(if is_long { view | (buffers.len() as u128) << 64 } else { view }))
        })?;
        buffers.extend((!long.is_empty()).then(|| Buffer::from_vec(long)));
        let is_ascii = short_bits.to_le_bytes().is_ascii() && buffers.iter().all(|buffer| buffer.is_ascii());
        // SAFETY: each view was just made of the bytes that it points at.
        let values = unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, nulls) };
        Ok(match self.return_type.is_text() {
            // SAFETY: ASCII is UTF-8. Checking each value alone takes as long as most functions do.
            true if is_ascii => Arc::new(unsafe { values.to_string_view_unchecked() }),
            true => Arc::new(values.to_string_view()?),
            false => binary_array(self.return_type, values),
        })
    }

    /// Results that are parts of the first argument, and share its buffers.
    pub fn slices(&self, mut cut: impl FnMut(usize, &str) -> Result<Option<&str>>) -> Result<ArrayRef> {
        let texts = self.texts(0);
        let (views, nulls) = self.each_value(|row| {
            let text = texts.at(row);
            Ok(cut(row, text)?.map(|part| {
                // A short part is copied into its view, which then has no use for a buffer and an offset.
                let view = texts.array.views()[row & texts.mask];
                let skipped = part.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
                assert!(part.len() <= INLINE_BYTES || text.len().checked_sub(part.len()) >= Some(skipped));
                view_at(part.as_bytes(), (view >> 64) as u32, ((view >> 96) as u32).wrapping_add(skipped as u32))
            }))
        })?;
        // SAFETY: each view is of a `str`, which if it is long was just seen to lie within its argument's bytes.
        Ok(Arc::new(unsafe {
            StringViewArray::new_unchecked(views.into(), texts.array.data_buffers().to_vec(), nulls)
        }))
    }
}
