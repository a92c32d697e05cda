//! How the rows of a layout are matched to channels.

use super::{correlate_table, format_rows, read_channel_column};
use crate::harness::TestDirectory;
use crate::oracle::TestRecording;

/// Returns a table whose channels are `Fp1`, `Ref`, `Fp2`, `Accel X`, `Cz (uV)` and `time_s`.
fn create_table() -> String {
    let rows = format_rows(&TestRecording::random(5, 50), |row, samples| {
        format!("{row},{samples}")
    });
    format!("time_s,Fp1,Ref,Fp2,Accel X,Cz (uV)\n{rows}")
}

#[test]
fn layout_may_list_or_omit_excluded_channels() {
    let directory = TestDirectory::new();
    for layout in [
        "x,y,site\n3,0,Cz\n1,0,Fp1\n2,0,Fp2\n",
        "x,y,z,site\num,um,um,\n3,0,0,Cz\n9,9,0,Ref\n1,0,0,Fp1\n2,0,0,Fp2\n\nDigitised by rig two\n",
        "name,note,x,y\nFp1,\"left,\nfrontal\",1,0\nAccel X,,n/a,n/a\nFp2,,2,0\nCz,,3,0\n",
        "3 0 Cz\n1 0 Fp1\n2 0 Fp2\n",
        "channel,x,y\n4,3,0\n0,1,0\n2,2,0\n",
        ",x,y\n0,1,0\n1,2,0\n2,3,0\n",
        "\"\",x,y\n\"1\",1,0\n\"2\",2,0\n\"3\",3,0\n",
        "1,0\n2,0\n3,0\n",
        "1,0\n9,9\n2,0\n3,0\n",
        "1,0\n9,9\n2,0\n9,9\n3,0\n",
        r#"{"probes": [{"contact_positions": [[1, 0], [9, 9], [2, 0], [3, 0]]}]}"#,
    ] {
        directory.write("layout", layout);
        correlate_table(&directory, create_table(), "--layout layout");
        assert_eq!(
            read_channel_column(&directory, "x"),
            ["1.0", "2.0", "3.0"],
            "{layout}"
        );
    }
}

#[test]
fn layout_that_does_not_identify_the_channels_is_an_error() {
    let directory = TestDirectory::new();
    directory.write("in.csv", create_table());
    for (layout, message) in [
        ("x,y,site\n3,0,C3\n1,0,Fp1\n2,0,Fp2\n", "line 2 has \"C3\""),
        (
            "channel,x,y\n1,1,0\n2,9,9\n3,2,0\n4,9,9\n5,3,0\n",
            "its number from 0",
        ),
        ("Fp1,1,left\nFp2,2,0\nCz,3,0\n", "line 1 has no number"),
        ("1,0\n2,0\n", "2 rows for 3 channels"),
    ] {
        directory.write("layout", layout);
        directory.assert_fails("info in.csv --layout layout", 1, message);
    }
}

#[test]
fn channels_without_a_position_are_counted() {
    let directory = TestDirectory::new();
    directory.write("layout", "name,x,y\nFp1,1,0\nFp2,n/a,n/a\n");
    let output = correlate_table(&directory, create_table(), "--layout layout");
    let expected = "no position for 2 channels, the first of which is \"Fp2\"";
    assert!(output.contains(expected), "{output}");
}
