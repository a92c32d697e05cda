"""The time of analyses other than plain Pearson, against another build of corral."""

import os
import shlex

from .harness import WINDOW_FLAGS, Harness, format_comparison, print_header, print_row

OPTIONS = [
    "--measure pearson",
    "--notch 50",
    "--band 300-3000",
    "--band 300-3000 --reference median",
    "--taper hann",
    "--measure spearman",
    "--measure envelope",
    "--max-lag 50",
    "--surrogates 200",
]
SAMPLE_COUNT = 2_000_000
# Surrogates take so long that they are timed on 9 windows.
SHORT_SAMPLE_COUNTS = {"--surrogates 200": 100_000}


def compare_with_earlier_executable(harness: Harness) -> None:
    """`CORRAL_BASELINE` is the path of the earlier executable. The default is the current one."""
    baseline = shlex.quote(os.environ.get("CORRAL_BASELINE", "corral"))
    print_header("Options", "corral", "Baseline", "Ratio")
    for options in OPTIONS:
        path = harness.prepare_recording(252, SHORT_SAMPLE_COUNTS.get(options, SAMPLE_COUNT), "mea")
        arguments = f"correlate {path} --rate 25000 {WINDOW_FLAGS} {options} --out out"
        baseline_seconds, corral_seconds = harness.time_medians(
            f"{baseline} {arguments}", f"corral {arguments}"
        )
        print_row(f"`{options}`", *format_comparison(corral_seconds, baseline_seconds))
