//! Arrow's IPC formats.

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int64Array, RecordBatch};
use arrow::datatypes::Int8Type;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use staffa_load::{Format, ReadOptions};

use crate::{assert_mentions, failure, id_and_name, load_once};

fn batch() -> RecordBatch {
    let names: DictionaryArray<Int8Type> = [Some("a"), None, Some("a")].into_iter().collect();
    RecordBatch::try_from_iter([
        ("NAME", Arc::new(names) as ArrayRef),
        ("id", Arc::new(Int64Array::from(vec![1, 2, 1 << 40]))),
    ])
    .unwrap()
}

fn stream(batch: &RecordBatch, compression: Option<CompressionType>) -> Vec<u8> {
    let options = IpcWriteOptions::default().try_with_compression(compression).unwrap();
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    [batch, &batch.slice(0, 0), batch].iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

#[test]
fn streams_and_files_give_the_same_rows() {
    let mut file = FileWriter::try_new(Vec::new(), &batch().schema()).unwrap();
    (0..2).for_each(|_| file.write(&batch()).unwrap());
    for body in [stream(&batch(), None), stream(&batch(), Some(CompressionType::ZSTD)), file.into_inner().unwrap()] {
        let loaded = load_once(&body, &id_and_name(), ReadOptions::new(Format::Arrow)).unwrap();
        assert_eq!((loaded.rows.join(" ").as_str(), loaded.rejected), ("1|a 2|NULL 1|a 2|NULL", 2));
        assert_mentions(&loaded.first_rejection, "row 3, column `id`");
    }
}

#[test]
fn damaged_data_is_refused_before_it_takes_memory() {
    let refusal = |body: &[u8]| failure(body, &id_and_name(), ReadOptions::new(Format::Arrow));
    let whole = stream(&batch(), None);
    assert_mentions(&refusal(&whole[..whole.len() - 20]), "ends in the middle");
    assert_mentions(&refusal(&whole.repeat(2)), "bytes follow its end");
    assert_mentions(&refusal(b"id,name\n1,a\n"), "no whole IPC stream");

    let zeros = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![0; 1111])) as ArrayRef)]).unwrap();
    let mut body = stream(&zeros, Some(CompressionType::ZSTD));
    let claim = body.windows(8).position(|word| word == 8888i64.to_le_bytes()).unwrap();
    body[claim + 6] = 1;
    assert_mentions(&refusal(&body), "may have at most");
}
