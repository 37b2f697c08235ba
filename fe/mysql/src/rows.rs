//! Streams a result, encoding text or binary rows straight from Arrow into the output buffer.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};
use bytes::BufMut;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use mysql_common::io::BufMutExt;
use staffa_common::session::ResultColumn;
use staffa_common::text::{ColumnText, civil_from_days};
use staffa_common::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use staffa_common::value::byte_views;
use staffa_common::{DataType, Error};

use crate::columns::write_definition;
use crate::failure::Result;
use crate::output::Output;

pub const NULL_TEXT: u8 = 0xFB;
/// A binary row's NULL bitmap starts at its third bit.
const NULL_BITMAP_OFFSET: usize = 2;

const _: () = assert!(cfg!(target_endian = "little"), "binary rows copy Arrow's numbers as they are");

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Binary,
}

/// A result that is partly sent. Dropping it cancels the query.
pub struct Rows {
    columns: Arc<[ResultColumn]>,
    batches: BoxStream<'static, staffa_common::Result<RecordBatch>>,
    format: Format,
    /// The batch in hand, and which of its rows are left. None are left only at the end of the result.
    cells: Vec<Cells>,
    unsent: std::ops::Range<usize>,
}

impl Rows {
    /// Writes the columns once the first rows exist, so that most failed queries get a plain error.
    pub async fn start(
        columns: Arc<[ResultColumn]>,
        batches: BoxStream<'static, staffa_common::Result<RecordBatch>>,
        format: Format,
        output: &mut Output,
    ) -> Result<Self> {
        if columns.is_empty() {
            return Err(Error::invalid("a result needs at least one column").into());
        }
        let mut rows = Self { cells: Vec::with_capacity(columns.len()), columns, batches, format, unsent: 0..0 };
        rows.next_batch().await?;
        output.packet(|payload| payload.put_lenenc_int(rows.columns.len() as u64));
        for column in rows.columns.iter() {
            output.packet(|payload| write_definition(column, payload));
        }
        Ok(rows)
    }

    pub fn is_finished(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Sends up to `limit` rows.
    pub async fn send(&mut self, limit: u64, output: &mut Output) -> Result<()> {
        for _ in 0..limit {
            let Some(row) = self.unsent.next() else { break };
            match self.format {
                Format::Text => output.packet(|payload| write_text_row(&self.cells, row, payload)),
                Format::Binary => output.packet(|payload| write_binary_row(&self.cells, row, payload)),
            }
            if output.is_full() {
                output.flush().await?;
            }
            if self.unsent.is_empty() {
                self.next_batch().await?;
            }
        }
        Ok(())
    }

    async fn next_batch(&mut self) -> Result<()> {
        self.cells.clear();
        while let Some(batch) = self.batches.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            let announced = self.columns.iter().map(|column| column.data_type.arrow());
            if !announced.eq(batch.columns().iter().map(|array| array.data_type().clone())) {
                return Err(Error::internal(format_args!("rows of {} do not fit their columns", batch.schema())).into());
            }
            let arrays = batch.columns().iter().zip(self.columns.iter());
            self.cells.extend(arrays.map(|(array, column)| Cells::new(array, column.data_type, self.format)));
            self.unsent = 0..batch.num_rows();
            break;
        }
        Ok(())
    }
}

fn write_text_row(columns: &[Cells], row: usize, payload: &mut Vec<u8>) {
    for cells in columns {
        if cells.is_null(row) { payload.push(NULL_TEXT) } else { cells.write(row, payload) }
    }
}

fn write_binary_row(columns: &[Cells], row: usize, payload: &mut Vec<u8>) {
    let bitmap = payload.len() + 1;
    payload.resize(bitmap + (columns.len() + NULL_BITMAP_OFFSET).div_ceil(8), 0);
    for (bit, cells) in (NULL_BITMAP_OFFSET..).zip(columns) {
        if cells.is_null(row) { payload[bitmap + bit / 8] |= 1 << (bit % 8) } else { cells.write(row, payload) }
    }
}

/// One column of a batch, with its encoding chosen once.
struct Cells {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Formatted(ColumnText),
    Bytes(BinaryViewArray),
    Booleans(BooleanBuffer),
    Numbers { bytes: Buffer, width: usize },
    Dates(ScalarBuffer<i32>),
    DateTimes(ScalarBuffer<i64>),
}

impl Cells {
    fn new(array: &ArrayRef, data_type: DataType, format: Format) -> Self {
        fn numbers<T: ArrowPrimitiveType>(array: &ArrayRef) -> Values {
            Values::Numbers { bytes: array.as_primitive::<T>().values().inner().clone(), width: size_of::<T::Native>() }
        }
        let values = match (format, data_type) {
            (_, DataType::Char(_) | DataType::Varchar(_) | DataType::Varbinary(_) | DataType::Json) => {
                Values::Bytes(byte_views(array))
            }
            (Format::Binary, DataType::Boolean) => Values::Booleans(array.as_boolean().values().clone()),
            (Format::Binary, DataType::TinyInt) => numbers::<Int8Type>(array),
            (Format::Binary, DataType::SmallInt) => numbers::<Int16Type>(array),
            (Format::Binary, DataType::Int) => numbers::<Int32Type>(array),
            (Format::Binary, DataType::BigInt) => numbers::<Int64Type>(array),
            (Format::Binary, DataType::Float) => numbers::<Float32Type>(array),
            (Format::Binary, DataType::Double) => numbers::<Float64Type>(array),
            (Format::Binary, DataType::Date) => Values::Dates(array.as_primitive::<Date32Type>().values().clone()),
            (Format::Binary, DataType::DateTime) => {
                Values::DateTimes(array.as_primitive::<TimestampMicrosecondType>().values().clone())
            }
            _ => Values::Formatted(ColumnText::new(array, data_type)),
        };
        // A sketch has no text.
        let nulls = if data_type.is_sketch() { Some(NullBuffer::new_null(array.len())) } else { array.logical_nulls() };
        Self { nulls, values }
    }

    #[inline]
    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    fn write(&self, row: usize, payload: &mut Vec<u8>) {
        match &self.values {
            Values::Formatted(text) => {
                let start = payload.len();
                payload.push(0);
                text.write(row, payload);
                let length = payload.len() - start - 1;
                assert!(length < NULL_TEXT.into(), "the length of a number or date fits one byte");
                payload[start] = length as u8;
            }
            Values::Bytes(values) => payload.put_lenenc_str(values.value(row)),
            Values::Booleans(values) => payload.push(values.value(row).into()),
            Values::Numbers { bytes, width } => payload.extend_from_slice(&bytes[row * width..][..*width]),
            Values::Dates(days) => {
                payload.push(4);
                write_date(days[row], payload);
            }
            Values::DateTimes(micros) => write_date_time(micros[row], payload),
        }
    }
}

fn write_date(days: i32, payload: &mut Vec<u8>) {
    let (year, month, day) = civil_from_days(days);
    payload.put_u16_le(year as u16);
    payload.extend_from_slice(&[month as u8, day as u8]);
}

fn write_date_time(micros: i64, payload: &mut Vec<u8>) {
    let time = micros.rem_euclid(MICROS_PER_DAY);
    let (seconds, fraction) = (time / MICROS_PER_SECOND, time % MICROS_PER_SECOND);
    payload.push(if fraction == 0 { 7 } else { 11 });
    write_date(micros.div_euclid(MICROS_PER_DAY) as i32, payload);
    payload.extend_from_slice(&[(seconds / 3600) as u8, (seconds / 60 % 60) as u8, (seconds % 60) as u8]);
    if fraction != 0 {
        payload.put_u32_le(fraction as u32);
    }
}
