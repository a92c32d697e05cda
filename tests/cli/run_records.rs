//! `corral run --lines`: what ends a record, and which files cannot be split.

use crate::harness::TestDirectory;

/// Splits `text`, in a file called `file_name`, into single records, and returns them.
fn split_into_records(file_name: &str, text: &str, flags: &str) -> Vec<String> {
    let directory = TestDirectory::new();
    directory.write(file_name, text);
    directory.run_corral(&format!(
        "run --input {file_name} --lines --part-records 1 {flags} --out out -- sh -c 'cat; printf @'"
    ));
    let result = directory.read_text("out/result");
    result.split_terminator('@').map(str::to_owned).collect()
}

#[test]
fn records_end_where_the_format_of_the_file_ends_them() {
    #[rustfmt::skip]
    let cases: &[(&str, &str, &[&str])] = &[
        // Quoted fields of tables.
        ("a.csv", "", &["1,\"a\nb\"\n", "2,\"c\"\"\n\"\"d\"\r\n", "3,5\" disk\n", "4,\"e\n\""]),
        ("a.CSV", "", &["\u{feff}\"a\nb\"\n", "c\n"]),
        ("a.csv", "", &["Title\n", "1; \"a\nb\"\n", "2;c\n"]),
        ("a.tsv", "", &["1\t\"a\nb\"\n", "2\t\"Weird\" Al\n"]),
        ("a.txt", "", &["1;\"a\nb\"\n", "2;c\n", "3;d\n"]),
        ("a.txt", "", &["Title\n", "0,5;\"a\nb\"\n", "1,5;c\n", "  \n", "2,5;d\n"]),
        ("a", "", &["1 \"a\nb\"\n", "2 \"c\"\n"]),
        ("a.txt", "--quoting csv", &["\"a\nb\"\n", "c\n"]),
        ("a.dat", "", &["[id],note\n", "0,\"a\nb\"\n", "1,\"c\nd\"\n"]),
        ("a.dat", "", &["id,note\n", "0,\"a\nb,c\"\n"]),
        // Line ends.
        ("a.txt", "", &["a\r", "\r", "b\r", "c"]),
        ("a.csv", "", &["1,\"a\nb\"\r", "2,\"c\rd\"\r"]),
        ("a.csv", "", &["1,a\r2,b\n", "3,c\r\n"]),
        ("a.tsv", "", &["id\r\tv\n", "1\r\t2\n", "3\r\t4\n"]),
        ("a.tsv", "", &["1\r\t2\n"]),
        ("a.txt", "", &["1\ta\rb\n", "2\tc\n", "3\td\n", "4\te\n"]),
        ("a.csv", "", &["1,a\r\r\n", "2,b\r\r\n"]),
        ("a.log", "", &["10%\r100%\n", "done\n", "exit\n"]),
        // Text in which quotes enclose nothing.
        ("a.txt", "", &["\"It is,\n", "he said\"\n", "and left, slowly, too\n", "end\n"]),
        ("a.jsonl", "", &["{\"a\":\"b,\"}\n", "{\",\":\"c,\"}\n"]),
        ("a.json", "", &["[\n", "\"a,\",\n", "\"b,\",\n", "\"c,\",\n", "\"d,\"]\n"]),
        ("a.tsv", "", &["said\tX\n", "\"\tX\n", "go\tX\n", "\n", "home\tX\n", "\"\tX\n"]),
        ("a.txt", "", &["said X\n", "\" X\n", "go X\n", "\" X\n", "now X\n"]),
        ("a.fastq", "", &["ACGT\n", "\"III\n", "ACGT\n", "III\"\n"]),
        ("a.tsv", "", &["1\t\"a\n", "2\tb\n"]),
        ("a.csv", "--quoting none", &["1,\"a\n", "2,b\"\n"]),
    ];
    for &(file_name, flags, expected) in cases {
        let actual = split_into_records(file_name, &expected.concat(), flags);
        assert_eq!(actual, expected, "{file_name} {flags}");
    }
}

#[test]
fn header_with_quoted_line_break_is_one_line() {
    let records = split_into_records("a.csv", "id,\"a\nb\"\r1,x\r2,y\r", "--header-lines 1");
    assert_eq!(records, ["id,\"a\nb\"\r1,x\r", "id,\"a\nb\"\r2,y\r"]);
}

#[test]
fn quoted_field_longer_than_an_index_block_stays_whole() {
    let expected = [
        format!("1,\"{}\"\n", "a\n".repeat(100_000)),
        "2,b\n".to_owned(),
    ];
    assert!(split_into_records("a.csv", &expected.concat(), "") == expected);
}

#[test]
fn csv_file_with_unclosed_quote_is_rejected() {
    let directory = TestDirectory::new();
    for text in ["1,a\n2,\"b\n3,c\n", "1,a\n2,\"b\n3,\"c\"\n"] {
        directory.write("in.csv", text);
        directory.assert_fails(
            "run --input in.csv --lines --parts 2 --out out -- cat",
            1,
            "row 2 has a quote, at byte 6, that is not closed",
        );
        assert!(!directory.contains("out"));
    }
}

#[test]
fn compressed_and_utf16_files_are_not_split() {
    let directory = TestDirectory::new();
    for (name, contents, flags, message) in [
        ("a.csv", &b"\x1f\x8b\x08\na\n"[..], "--lines", "gzip"),
        ("a.gz", b"\x1f\x8b\x08\na\n", "--record-bytes 2", "gzip"),
        ("a.zst", b"\x28\xb5\x2f\xfd\na\n", "--lines", "zstd"),
        ("a.bz2", b"BZh91AY&SY\na\n", "--lines", "bzip2"),
        ("a.xz", b"\xfd7zXZ\0\na\n", "--lines", "xz"),
        ("a.xlsx", b"PK\x03\x04\na\n", "--lines", "zip archive"),
        ("a.txt", b"\xff\xfea\0\n\0b\0\n\0", "--lines", "UTF-16"),
    ] {
        directory.write(name, contents);
        let arguments = format!("run --input {name} {flags} --parts 2 --out out -- cat");
        directory.assert_fails(&arguments, 2, message);
        assert!(!directory.contains("out"));
    }
    // Samples may start with any bytes, and a single partition is the whole file.
    directory.write("a.raw", directory.read("a.gz"));
    for arguments in ["a.raw --record-bytes 2 --parts 2", "a.gz --lines --parts 1"] {
        directory.run_corral(&format!("run --input {arguments} --out out --force -- cat"));
        directory.assert_same_bytes("out/result", "a.gz");
    }
}
