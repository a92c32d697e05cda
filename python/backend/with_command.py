"""maturin's build backend, with the `corral` command added to the wheel.

maturin builds an extension or an executable, but not both. The command must be a native executable, since it is
copied to the machines of a pool.
"""

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist

__all__ = ["build_editable", "build_sdist", "build_wheel"]

# maturin copies the contents of this directory into the wheel.
DATA_DIRECTORY = Path("corral._native.data")
COMPLETION_PATHS = {
    "bash": "bash-completion/completions/corral",
    "fish": "fish/vendor_completions.d/corral.fish",
    "zsh": "zsh/site-functions/_corral",
}


def stage_data_files(settings: Mapping[str, Any] | None) -> None:
    """Build the executable, and put it in DATA_DIRECTORY with its man pages and completions."""
    arguments = maturin.get_maturin_pep517_args(settings)
    profile = arguments[arguments.index("--profile") + 1] if "--profile" in arguments else "release"
    build = ["cargo", "build", "--locked", "--bin", "corral", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output([*build, "--profile", profile]).splitlines())
    executable = next(message["executable"] for message in messages if message.get("executable"))
    (DATA_DIRECTORY / "scripts").mkdir(exist_ok=True)
    shutil.copy(executable, DATA_DIRECTORY / "scripts")
    subprocess.run([executable, "man", DATA_DIRECTORY / "data/share/man/man1"], check=True)
    for shell, name in COMPLETION_PATHS.items():
        path = DATA_DIRECTORY / "data/share" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(subprocess.check_output([executable, "completions", shell]))


def wrap_build_hook(build: Any) -> Any:
    """Return a PEP 517 hook that calls `build` while the data files are staged."""

    def hook(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> Any:
        DATA_DIRECTORY.mkdir(exist_ok=True)
        try:
            stage_data_files(config_settings)
            return build(wheel_directory, config_settings, metadata_directory)
        finally:
            shutil.rmtree(DATA_DIRECTORY)

    return hook


build_wheel = wrap_build_hook(maturin.build_wheel)
build_editable = wrap_build_hook(maturin.build_editable)
