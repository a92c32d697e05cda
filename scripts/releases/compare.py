"""Runs every job and measure with two executables, and compares the results byte for byte.

    PYTHONPATH=scripts python3 -m releases.compare REFERENCE CANDIDATE [PATTERN] [--recordings DIRECTORY]

`run.json` is compared without timings and host details. Each partition of the reference must have the
same output checksum in the candidate, which may append further partitions.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from . import inputs

# What `all` selects in every release.
RELEASED_METRICS = "cheap,path_length,global_efficiency,local_efficiency,modularity,betweenness"
SHORT = "correlate short.npy --rate 1000 --window 1000"
LONG = "correlate long.npy --rate 1000"
STORE = "--store ../lab.store.json"
MIGRATE = "migrate shots --velocity model.npy --spacing 10"
# Each is run once with the default instruction set, and once with each of OTHER_ISAS.
MEASURE_CASES = [
    SHORT,
    "correlate float.npy --window 1000 --fisher-z",
    "correlate int32.npy --window 1000 --step 300",
    "correlate loud.npy --window 3000",
    f"{SHORT} --measure spearman",
    f"{SHORT} --measure envelope --band 20-100",
    f"{SHORT} --measure partial --shrinkage 0.1",
    f"{SHORT} --max-lag 5 --sign both --threshold 0.3",
    f"{SHORT} --spike-threshold 4 --threshold 0.3",
    "correlate wide.npy --window 500 --tile 64 --threshold 0.4",
    "fmri bold.nii --align --smooth 6 --save-volumes",
    f"{MIGRATE} --pre-stack --illumination",
]
OTHER_ISAS = ["portable"]
OTHER_CASES = [
    "correlate short.npy",
    "correlate short.npy --window 40 --step 7",
    "correlate short.npy --ranges ranges.csv --pick 3,1,7 --threshold 0.2",
    "correlate float.npy --window 1000 --measure spearman --max-lag 3",
    "correlate float.npy --window 1000 --measure partial --fisher-z",
    f"{SHORT} --taper hann",
    f"{SHORT} --taper gaussian --measure envelope --fisher-z",
    f"{SHORT} --notch 50 --reference median --decimate 2",
    f"{SHORT} --highpass 5 --reference average --density 10% --weighted --metrics {RELEASED_METRICS}",
    f"{SHORT} --threshold 0.3 --motifs 4 --random-graphs 5 --no-matrices",
    f"{SHORT} --surrogates 20 --fdr 0.2",
    f"{SHORT} --surrogates 20 --fdr 0.2 --max-lag 2",
    f"{SHORT} --surrogates 20 --fdr 0.2 --measure partial",
    f"{SHORT} --spike-threshold 4 --measure binned --surrogates 20 --fdr 0.2",
    f"{SHORT} --follow --follow-timeout 0.1s --threshold 0.3",
    "correlate short.npy --rate 1000 --surrogates 80 --fdr 0.2 --measure spearman",
    "correlate short.npy --rate 1000 --spike-threshold 4 --surrogates 80 --fdr 0.2",
    "correlate spikes.csv --window 20s --measure sttc --dt 25ms --surrogates 50 --fdr 0.3",
    "correlate spikes.csv --window 20s --measure binned --bin 50ms --fisher-z",
    f"{LONG} --threshold 0.3",
    f"{LONG} --window 400000 --lowpass 200 --fisher-z",
    "correlate wide.npy --window 500 --tile 64 --density 0.05",
    "correlate wide.npy --window 500 --tile 64 --threshold 0.4 --no-matrices",
    "correlate wide.npy --window 500 --threshold 0.4",
    "correlate bold.nii --threshold 0.9",
    "correlate study --window 500 --threshold 0.3",
    "correlate short.npy long.npy --threshold 0.3",
    f"correlate lab:long.npy {STORE} --threshold 0.3",
    f"correlate lab:long.npy {STORE} --rate 1000 --window 20000 --decimate 10 --threshold 0.3",
    f"correlate lab:wide.npy {STORE} --window 500 --tile 64 --no-placement",
    f"networks ../matrices --density 0.2 --metrics {RELEASED_METRICS}",
    "fmri bold.nii",
    "fmri bold.nii --no-clusters --part-voxels 500",
    "fmri bold.nii second.nii --clusters 3",
    f"fmri lab:bold.nii {STORE} --smooth 6",
    "stack shots --velocity 2000",
    "stack shots --by receiver --band 3,6,35,45 --regrid 20",
    "stack near.toml --velocity 2000",
    f"stack lab:near.toml {STORE} --velocity 2000",
    f"{MIGRATE} --pre-stack --bands 4 --stripes 2",
    "migrate ../stacked --velocity model.npy --spacing 10 --post-stack",
    "run --input spikes.csv --lines --header-lines 1 --parts 7 -- sort",
    "run --count 5 -- echo {index}",
    "copy long.npy ../copies/striped --stripes 3",
    "copy short.npy ../copies/transposed.npy --transpose",
    "copy near.toml ../copies/near.sgy",
]
MANIFEST_KEYS = ["format", "job", "facts", "inputs", "results", "summary", "state", "error"]
# These differ between two runs of one executable.
VARIABLE_TEXT = re.compile(rb'"seal": "\w+"|[\d,]+ bytes (?:to|from|crossed)[^"]*')
JOURNAL_RECORD = struct.Struct("<6Q")


def write_inputs(directory: Path) -> None:
    """Writes every input that the cases name."""
    (directory / "study").mkdir(parents=True)
    inputs.write_recording(directory / "short.npy", 0, 12_000, 20)
    inputs.write_recording(directory / "long.npy", 1, 1_000_000, 12)
    inputs.write_recording(directory / "wide.npy", 2, 1_500, 200)
    for seed in range(3):
        inputs.write_recording(directory / "study" / f"{seed}.npy", seed, 1_000 * (seed + 1), 6)
    signals = inputs.simulate_signals(3, 6_000, 20)
    np.save(directory / "float.npy", signals.astype(np.float32))
    np.save(directory / "int32.npy", (signals * np.linspace(1, 100, 6_000)[:, None]).astype(np.int32))
    np.save(directory / "loud.npy", (300 * signals).clip(-32768, 32767).astype(np.int16))
    inputs.write_bold(directory / "bold.nii", 0, 16, 40)
    inputs.write_bold(directory / "second.nii", 1, 12, 40)
    inputs.write_survey(directory, 20, 41, 100)
    inputs.write_spike_table(directory / "spikes.csv", 3_000)
    (directory / "ranges.csv").write_text("start,end\n0,900\n500,4000\n")
    (directory / "near.toml").write_text('survey = ["shots"]\nx = [50, 300]\nband = [3, 6, 35, 45]\n')


@contextmanager
def serve_store(executable: Path, root: Path) -> Iterator[None]:
    """Serves the inputs as the site `lab`, over a link that is declared slow."""
    access_file = root / "lab.store.json"
    access_file.unlink(missing_ok=True)
    arguments = shlex.split("store inputs --site lab --listen 127.0.0.1:0 --local 1 --link-rate 1M")
    with subprocess.Popen([executable, *arguments], cwd=root, stdout=subprocess.DEVNULL) as store:
        try:
            deadline = time.monotonic() + 10
            while not access_file.exists():
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the store did not write {access_file} within 10 s")
                time.sleep(0.02)
            yield
        finally:
            store.terminate()


def run_job(executable: Path, root: Path, case: str, output_name: str = "out", isa: str = "") -> int:
    """Runs one case in `root / "inputs"`, and returns its exit status."""
    command, *arguments = shlex.split(case)
    process = subprocess.run(
        [executable, command, "--out", f"../{output_name}", "--listen", "127.0.0.1:0", *arguments],
        cwd=root / "inputs",
        env=os.environ | {"CORRAL_ISA": isa},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    if process.returncode != 0:
        print(f"{executable} {case}: {process.stderr.strip()}", file=sys.stderr)
    return process.returncode


def collect_results(executable: Path, root: Path, case: str, isa: str) -> dict[str, object]:
    """Runs one case, and returns each value that must not change, by name."""
    results: dict[str, object] = {"exit status": run_job(executable, root, case, isa=isa)}
    for directory in [root / "out", root / "copies"]:
        for path in directory.rglob("*"):
            name = str(path.relative_to(root))
            if path.name == "journal":
                for partition, _, checksum, *_ in JOURNAL_RECORD.iter_unpack(path.read_bytes()):
                    results[f"partition {partition}"] = checksum
            elif path.name == "run.json":
                manifest = json.loads(VARIABLE_TEXT.sub(b"", path.read_bytes()))
                results |= {f"{name} {key}": json.dumps(manifest.get(key)) for key in MANIFEST_KEYS}
            elif path.is_file() and ".corral" not in path.parts:
                results[name] = VARIABLE_TEXT.sub(b"", path.read_bytes())
        shutil.rmtree(directory, ignore_errors=True)
    return results


def list_differences(expected: dict[str, object], actual: dict[str, object]) -> list[str]:
    """Returns the names of the values that differ."""
    added = [name for name in actual if name not in expected and not name.startswith("partition ")]
    return [name for name, value in expected.items() if actual.get(name) != value] + added


def list_recording_cases(directory: Path) -> list[str]:
    """Returns a case for each file in the subdirectories of `directory`, whether or not it is readable."""
    paths = sorted(directory.resolve().glob("*/*"))
    return [f"correlate {shlex.quote(str(path))} --threshold 0.5 --no-matrices" for path in paths]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument("candidate", type=Path)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases that contain this text")
    parser.add_argument("--recordings", type=Path, help="also correlate each file two levels below this")
    arguments = parser.parse_args()
    reference = arguments.reference.resolve()
    candidate = arguments.candidate.resolve()

    cases = [(case, isa) for case in MEASURE_CASES for isa in ["", *OTHER_ISAS]]
    cases += [(case, "") for case in OTHER_CASES]
    if arguments.recordings:
        cases += [(case, "") for case in list_recording_cases(arguments.recordings)]
    cases = [(case, isa) for case, isa in cases if arguments.pattern in case]

    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        write_inputs(root / "inputs")
        run_job(reference, root, SHORT, "matrices")
        run_job(reference, root, "stack shots --velocity 2000", "stacked")
        with serve_store(reference, root):
            expected = [collect_results(reference, root, *case) for case in cases]
        failure_count = 0
        with serve_store(candidate, root):
            for (case, isa), expected_results in zip(cases, expected, strict=True):
                differences = list_differences(expected_results, collect_results(candidate, root, case, isa))
                if differences:
                    failure_count += 1
                    print(f"differs: {case} [{isa or 'default'}]: {', '.join(differences[:8])}", flush=True)
    print(f"{len(cases) - failure_count} passed, {failure_count} failed")
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
