//! Separators, headers, titles and encodings.

use std::io::Write;

use staffa_client::{ReadingOptions, Totals};

use crate::{assert_mentions, load, load_new, refusal};

const CLEAN: &str = "id,name,born,price\n1,Ann,2024-01-02,1234.50\n2,Zoë,2023-12-25,-7.25\n";

fn variants() -> Vec<Vec<u8>> {
    let (header, data) = CLEAN.split_once('\n').unwrap();
    let quoted = CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect();
    let texts = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', ", "),
        CLEAN.replace(',', ", ").replace(" Zoë", "\"Zoë\""),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', ";").replace("1234.50", "1.234,50").replace("-7.25", "\u{2212}7,25"),
        CLEAN.replace("1234.50", "\"1,234.50\"").replace("-7.25", "(7.25)"),
        CLEAN.replace('\n', ",\n"),
        format!("{header}\n{}", data.replace('\n', ",\n")),
        format!("{header},\n{data}"),
        CLEAN.replace('\n', "\n\n  \n,,,\n"),
        format!("{}\n{data}", header.to_uppercase().replace(',', " ,")),
        format!("Sales; by day, 2024\n\n{CLEAN}"),
        format!("Sales,,,\nExported by,Ann,,\nRows,2,,\n,,,\n{CLEAN}"),
        format!("Exported,2024-05-06\nSource,shop\nRows,2\n{CLEAN}"),
        format!("Who,,When,\n{CLEAN}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        quoted,
        CLEAN.replace("2024-01-02", "02/01/2024").replace("2023-12-25", "25/12/2023"),
        CLEAN.replace("2024-01-02", "1/2/2024").replace("2023-12-25", "12/25/2023"),
        CLEAN.replace("2024-01-02", "2 Jan 2024").replace("2023-12-25", "\"December 25, 2023\""),
        CLEAN.replace("2024-01-02", "2024/01/02").replace("2023-12-25", "2023/12/25"),
        r#"{"id":1,"name":"Ann","born":"2024-01-02","price":1234.50}{"ID":2,"price":-7.25,"name":"Zo\u00eb","born":"2023-12-25"}"#.to_owned(),
        "[\n{\"id\":1,\"name\":\"Ann\",\"born\":\"02\\/01\\/2024\",\"price\":1234.50},\n{\"id\":2,\"name\":\"Zoë\",\"born\":\"25/12/2023\",\"price\":-7.25}]".to_owned(),
    ];
    let utf16 =
        format!("\u{feff}{}", CLEAN.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&utf16).unwrap();
    texts.into_iter().map(String::into_bytes).chain([utf16, gzip.finish().unwrap()]).collect()
}

#[test]
fn a_clean_file_goes_as_it_is() {
    let clean = load_new(CLEAN);
    assert_eq!(clean.columns(), "id BIGINT, name STRING, born DATE, price DECIMAL(18,2)");
    assert_eq!(clean.rows, ["1|Ann|2024-01-02|1234.50", "2|Zoë|2023-12-25|-7.25"]);
    assert!(clean.is_verbatim && clean.notes.is_empty());
}

#[test]
fn variants_give_the_clean_result_in_a_new_or_an_existing_table() {
    let clean = load_new(CLEAN);
    for file in variants() {
        for table in [None, Some(clean.table.as_slice())] {
            let shown = String::from_utf8_lossy(&file);
            let loaded =
                load(&file, table, &ReadingOptions::default()).unwrap_or_else(|error| panic!("{shown}: {error}"));
            assert_eq!(
                (loaded.columns().to_lowercase(), &loaded.rows),
                (clean.columns().to_lowercase(), &clean.rows),
                "{shown}"
            );
        }
    }
}

#[test]
fn columns_are_matched_by_name_or_else_by_position() {
    let table = load_new("order_id,name\n1,a").table;
    let into_table = |file| load(file, Some(&table), &ReadingOptions::default()).unwrap();
    assert_eq!(into_table("Name,Order ID\nb,2").rows, ["2|b"]);
    assert_eq!(into_table("2,name\n3,c").rows, ["2|name", "3|c"]);
    assert_eq!(into_table("2|b|\n3|c|").rows, ["2|b", "3|c"]);
    assert!(into_table("order_id,name\n").rows.is_empty());
    assert_mentions(&into_table("name,colour,order_id\nb,red,2").notes, &["no column 'colour'"]);
    assert_mentions(&into_table("order_id\n2").notes, &["lacks 'name'"]);
    assert_mentions(
        &refusal("order_id,nmae\n2,b", Some(&table)),
        &["'nmae'", "lacks 'name'", "--header no --skip-lines 1"],
    );
    assert_mentions(&refusal("2,b,c\n3,d,e", Some(&table)), &["3 fields", "2 columns"]);
}

#[test]
fn fields_without_a_name_of_their_own_get_one() {
    assert_eq!(load_new("1,a\n2,b").columns(), "c1 BIGINT, c2 STRING");
    assert_eq!(load_new("NA,a\n2,b\n3,c").rows.len(), 3);
    assert_eq!(load_new(",a,A,\"two\nlines\"\n0,1,2,3").columns(), "c1 BIGINT, a BIGINT, A_3 BIGINT, two lines BIGINT");
}

#[test]
fn text_is_kept_as_written() {
    assert_eq!(load_new("id,note\n1, a \n2,\"b\n\"\"c\"\"\"").rows, ["1| a ", "2|b\n\"c\""]);
    assert_eq!(load_new("id\tnote\n1\t\"a\tb\"").rows, ["1|a\tb"]);
    assert_eq!(load_new("id\tnote\n1\t\"a\" b\n2\t\"c").rows, ["1|\"a\" b", "2|\"c"]);
    let late_quote = format!("id\tnote\n{}2\t\"b\n3\tc", "1\ta\n".repeat(300));
    assert_eq!(load_new(late_quote).rows[300..], ["2|\"b", "3|c"]);
    assert_eq!(load_new("Airlines\ncode,name\nAA,American").rows, ["AA|American"]);
    assert_eq!(load_new("tags\na\nb|c\nd").rows, ["a", "b|c", "d"]);
}

#[test]
fn an_unclear_file_is_refused_with_the_flag_that_settles_it() {
    assert_mentions(&refusal("price\n1,5\n2,5", None), &["line 1", "--separator"]);
    assert_mentions(&refusal("name\nSmith, Jo\nDoe, Al", None), &["line 1", "--separator"]);
    assert_mentions(&refusal("id,name\n1,a,x\n2,b,y", None), &["line 1", "has 2 fields", "line 2 has 3"]);
    assert_mentions(&refusal("land,2019,2020\nPeru,1.5,2.5", None), &["line 1", "--header yes"]);
    assert_mentions(&refusal("mass,length\nkg,m\n1,2\n3,4", None), &["line 2", "'kg'", "units"]);
    assert_mentions(&refusal("item,price\n,$\na,2\nb,4", None), &["line 2", "'$'", "units"]);
    assert_mentions(&refusal("item,price\na,1\nb,2\nTotal,3", None), &["line 4", "--totals skip"]);

    let rows = |file: &str, options| load(file, None, &options).unwrap().rows;
    let none = ReadingOptions::default;
    assert_eq!(rows("price\n1,5\n2,5", ReadingOptions { separator: Some(";".into()), ..none() }), ["1.5", "2.5"]);
    assert_eq!(rows("land,2019,2020\nPeru,1.5,2.5", ReadingOptions { header: Some(true), ..none() }), ["Peru|1.5|2.5"]);
    assert_eq!(rows("title\n1,2", ReadingOptions { skip_lines: Some(1), ..none() }), ["1|2"]);
    assert_eq!(rows("a,b\nc,d", ReadingOptions { header: Some(false), ..none() }), ["a|b", "c|d"]);
    assert_eq!(
        rows("id,n\n1,1\n2,2\nTotal,3", ReadingOptions { totals: Some(Totals::Skip), ..none() }),
        ["1|1", "2|2"]
    );
}

#[test]
fn files_that_are_no_tables_are_refused_by_name() {
    assert_mentions(&refusal(" \n", None), &["file: the file is empty"]);
    assert_mentions(&refusal("id,name\n", None), &["no rows of data"]);
    assert_mentions(&refusal(b"PK\x03\x04", None), &["spreadsheet"]);
    assert_mentions(&refusal(b"id,n\xe9\n1,2", None), &["line 1", "UTF-8"]);
    assert_mentions(&refusal(b"id,name\n1,\xe9", None), &["line 2, column `name`", "UTF-8"]);
}

#[test]
fn errors_give_the_line_in_the_file_even_after_rewriting() {
    let mut table = load_new("id,note,born\n1,a,2024-01-02").table;
    table[0].data_type = staffa_common::DataType::TinyInt;
    let rows = "1;\"a\nb\";31.01.2024\n;;\n\n".repeat(50_000);
    assert_mentions(
        &refusal(format!("Title\n\nid;note;born\n{rows}300;c;01.02.2024\n"), Some(&table)),
        &["line 200004, column `id`: value '300'"],
    );
    let json = "[\n{\"id\":1,\n\"born\":\"31.01.2024\"},\n\n{\"id\":300}]";
    assert_mentions(&refusal(json, Some(&table)), &["line 5, column `id`: value '300'"]);
}
