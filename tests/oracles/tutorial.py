"""Runs the examples of the pages of docs/ that the arguments name, and compares their output with the page's."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

from common import REPOSITORY, TIMEOUT_SECONDS

FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def check_console_block(block):
    """Runs each line that starts with `$`. The lines below it are its output, and `...` matches any text."""
    search_path = f"{Path(os.environ['CORRAL']).parent}{os.pathsep}{os.environ['PATH']}"
    for example in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, _, expected = example.partition("\n")
        process = subprocess.run(
            command,
            shell=True,
            env=os.environ | {"PATH": search_path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        assert process.returncode == 0, f"`{command}` failed:\n{process.stdout}"
        is_match = doctest.OutputChecker().check_output(expected, process.stdout, FLAGS)
        assert is_match, f"`{command}` printed:\n{process.stdout}\nexpected:\n{expected}"


def check_page(page):
    variables = {}
    blocks = re.findall(r"^```(console|pycon)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    assert blocks, f"{page} has no examples"
    for language, block in blocks:
        if language == "console":
            check_console_block(block)
        else:
            test = doctest.DocTestParser().get_doctest(block, variables, page.name, str(page), 0)
            assert doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed == 0
            variables = test.globs


assert sys.argv[1:], "no page was named"
for name in sys.argv[1:]:
    check_page(REPOSITORY / "docs" / name)
