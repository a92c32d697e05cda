//! Requests that have no valid result are refused before any work, with their remedy.

use super::create_noise_directory;

#[test]
fn invalid_requests_are_usage_errors_that_name_the_values() {
    let directory = create_noise_directory(3, 3000);
    for (flags, message) in [
        ("wpli", "--measure wpli needs --frequencies"),
        (
            "pearson --frequencies 8-13",
            "--frequencies needs --measure envelope, coherence,",
        ),
        ("envelope --epoch 2s", "--epoch needs --measure coherence,"),
        (
            "orthogonal-envelope --multitaper 2",
            "--multitaper needs --measure",
        ),
        (
            "orthogonal-envelope --keep-spectra",
            "--keep-spectra needs --measure",
        ),
        (
            "orthogonal-envelope --frequencies 8-13 --highpass 1",
            "is the filter of",
        ),
        (
            "orthogonal-envelope --window 1s --epoch 2s",
            "holds 0 epochs",
        ),
        (
            "orthogonal-envelope --surrogates 20 --surrogate-method phase",
            "are circular shifts",
        ),
        (
            "pearson --surrogates 20 --surrogate-method shuffle",
            "permutes the spectra of epochs",
        ),
        ("plv --frequencies 8-51", "goes above 50 Hz"),
        (
            "plv --frequencies 8-13 --decimate 4",
            "above 12.5 Hz, which is half the sampling rate after",
        ),
        ("plv --frequencies 8.1-8.2 --epoch 1s", "has one every 1 Hz"),
        ("plv --frequencies 1e-12-1", "holds 0 epochs"),
        (
            "plv --frequencies a=4-8,b=8-13 --window 10s --follow",
            "--follow takes one band",
        ),
    ] {
        let command = format!("correlate in.npy --rate 100 --out out --measure {flags}");
        directory.assert_fails(&command, 2, message);
    }
    for (flags, message) in [
        (
            "coherence --window 3s --epoch 2s",
            "holds 1 epoch of 200 samples (2 s), and --measure coherence needs at least 2",
        ),
        (
            "wpli --window 2s --epoch 2s --multitaper 4",
            "--measure wpli needs at least 2",
        ),
        (
            "coherence --window 2s --epoch 2s --multitaper 1",
            "with one taper needs at least 2",
        ),
        (
            "coherence --window 2s --epoch 2s --multitaper 4 --surrogates 20",
            "--surrogates needs at least 2",
        ),
        (
            "plv --window 4s --surrogates 20 --surrogate-method shuffle",
            "shuffle needs at least 5",
        ),
        (
            "plv --window 5s --surrogates 20",
            "without --surrogate-method phase needs at least 6",
        ),
        (
            "plv --surrogates 20 --surrogate-method shift",
            "as coherent as before",
        ),
        ("plv --epoch 0", "it must be at least 4 samples"),
        ("plv --multitaper 0.5", "narrower than one frequency bin"),
        ("plv --multitaper 50", "must be below 50 Hz"),
        ("plv --max-lag 5", "--max-lag needs --measure"),
        ("plv --taper hann", "--taper weights"),
        (
            "pli --fisher-z",
            "--fisher-z applies to correlations and coherences",
        ),
        (
            "pli --keep-spectra --no-matrices --density 0.1",
            "cannot be used with",
        ),
        (
            "debiased-wpli --sign both",
            "only its positive values mean coupling",
        ),
        (
            "imaginary-coherence --sign negative",
            "depends on the order of the two channels",
        ),
    ] {
        let command =
            format!("correlate in.npy --rate 100 --frequencies 8-13 --out out --measure {flags}");
        directory.assert_fails(&command, 2, message);
    }
    let command = "correlate in.npy --measure pli --frequencies 8-13 --out out";
    directory.assert_fails(command, 2, "needs the sampling rate");
    assert!(!directory.contains("out/run.json"));
}

#[test]
fn epoch_with_fewer_than_five_cycles_is_a_finding() {
    let directory = create_noise_directory(3, 3000);
    let command = "correlate in.npy --rate 100 --measure pli --frequencies 4-8 --out out --force";
    directory
        .run_corral(&format!("{command} --epoch 1s"))
        .assert_output_contains("holds fewer than 5 cycles of 4 Hz");
    let output = directory.run_corral(command);
    output.assert_output_contains("15 epochs of 200 samples (2 s)");
    assert!(!directory.read_text("out/run.json").contains("short_window"));
}
