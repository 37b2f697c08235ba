//! The splitter on random text: against csv-core, and against itself under every chunk size.

use csv_core::{ReadRecordResult, ReaderBuilder, Terminator};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use staffa_common::DataType;
use staffa_load::csv::{Dialect, Ending, Splitter};
use staffa_load::{Format, ReadOptions};

use crate::{csv_in, load_once, table};

fn split_by_csv_core(mut text: &[u8], quoting: bool) -> Vec<Vec<Vec<u8>>> {
    let mut reader = ReaderBuilder::new().terminator(Terminator::Any(b'\n')).quoting(quoting).build();
    let (mut rows, mut output, mut ends, mut written, mut fields) = (Vec::new(), [0; 512], [0; 512], 0, 0);
    loop {
        let (result, read, more_written, more_fields) =
            reader.read_record(text, &mut output[written..], &mut ends[fields..]);
        (text, written, fields) = (&text[read..], written + more_written, fields + more_fields);
        match result {
            ReadRecordResult::End => return rows,
            ReadRecordResult::Record => {
                let starts = [0].iter().chain(&ends);
                rows.push(starts.zip(&ends[..fields]).map(|(&start, &end)| output[start..end].to_vec()).collect());
                (written, fields) = (0, 0);
            }
            _ => {}
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn splits_as_csv_core_does(text in "([a-]{1,9}|[,,\"\n é]){0,40}", quoting: bool) {
        let dialect = Dialect { quote: quoting.then_some(b'"'), ..Dialect::new(b",") };
        let mut splitter = Splitter::new(&dialect, text.as_bytes(), 1);
        for expected in split_by_csv_core(text.as_bytes(), quoting) {
            let row = splitter.next_row().expect("a row is missing");
            prop_assert_eq!(row.fields, expected.len());
            prop_assert_eq!(row.line, 1 + text[..row.range.start].matches('\n').count() as u64);
            // csv-core makes the best of these two faults, where a load refuses the row.
            if !row.has_stray_text && row.ending != Ending::OpenQuote {
                prop_assert_eq!(splitter.values().collect::<Vec<_>>(), expected);
            }
        }
        prop_assert!(splitter.next_row().is_none());
    }

    #[test]
    fn where_csv_is_cut_makes_no_difference(
        text in "[ab|,\"\\\\\r\n N]{0,40}",
        separator in prop::sample::select(vec![",", "|", "||", "ab", " ", "\r"]),
        row_delimiter in prop::sample::select(vec!["\n", "\r\n", "bb", "b|", "\n\n"]),
        (quoted, escaped, trim_space, trim_quotes) in any::<(bool, bool, bool, bool)>(),
        chunk_bytes in 1..12usize,
    ) {
        let (quote, escape) = (quoted.then_some(b'"'), escaped.then_some(b'\\'));
        let dialect = Dialect { separator: separator.into(), row_delimiter: row_delimiter.into(), quote, escape, trim_space, trim_quotes };
        let schema = table(&[("a", DataType::STRING), ("b", DataType::STRING)]);
        let whole = load_once(text.as_bytes(), &schema, csv_in(dialect.clone()));
        prop_assert_eq!(load_once(text.as_bytes(), &schema, ReadOptions { chunk_bytes, ..csv_in(dialect) }), whole);
    }

    #[test]
    fn json_is_accepted_exactly_when_it_is_valid(value in r#"([\[\]{},: ]|"a"|"\\""|"a":|1|0|-|\.5|e400|99999999999999999999|true|null){1,7}"#) {
        let (object, schema) = (format!(r#"{{"a":[{value}]}}"#), table(&[("a", DataType::Json)]));
        let loaded = load_once(object.as_bytes(), &schema, ReadOptions::new(Format::Json { by_line: true })).unwrap();
        if serde_json::from_str::<serde::de::IgnoredAny>(&format!("[{value}]")).is_ok() {
            prop_assert_eq!(loaded.rows, [format!("[{value}]")]);
        } else if serde_json::from_str::<serde::de::IgnoredAny>(&object).is_err() {
            prop_assert_eq!(loaded.rejected, 1);
        }
    }
}
