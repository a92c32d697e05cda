//! Keeps `generated/corral.rs` equal to what `corral.proto` compiles to. The file is in the
//! repository so that building corral does not also build a protobuf compiler.

use std::fs;
use std::path::Path;

const GENERATED_PATH: &str = "generated/corral.rs";

#[test]
fn generated_code_is_current() {
    let output_directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let descriptors = protox::compile(["corral.proto"], ["."]).unwrap();
    let derive_serde = "#[derive(serde::Serialize, serde::Deserialize)]";
    tonic_prost_build::configure()
        .out_dir(output_directory)
        .type_attribute(".corral.DeltaLayout", derive_serde)
        .bytes(".corral.Packet.data")
        .compile_fds(descriptors)
        .unwrap();
    let expected = fs::read_to_string(output_directory.join("corral.rs")).unwrap();
    if fs::read_to_string(GENERATED_PATH).unwrap() != expected {
        fs::write(GENERATED_PATH, expected).unwrap();
        panic!("proto/{GENERATED_PATH} was out of date, and has been rewritten: commit it");
    }
}
