"""What the Python tests of the build and of the commands share."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(os.environ["ISOMEM_SOURCE"])
BUILD = Path(os.environ["ISOMEM_BUILD"])
ISOMEM_RUN = os.environ["ISOMEM_RUN"]


def run(*command, status=0, env=None, timeout=240, **options):
    """Runs a command and checks its exit status. A variable that `env` sets to None is removed."""
    variables = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    words = [str(word) for word in command]
    result = subprocess.run(
        words, env=variables, capture_output=True, text=True, timeout=timeout, check=False, **options
    )
    assert result.returncode == status, f"{words} gave {result.returncode}:\n{result.stdout}{result.stderr}"
    return result


class InFolder(unittest.TestCase):
    """Gives each test an empty `folder`, with a `bin` for mock commands that `path` puts first."""

    def setUp(self):
        temporary = tempfile.TemporaryDirectory()
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        self.bin = self.folder / "bin"
        self.bin.mkdir()
        self.path = f"{self.bin}:{os.environ['PATH']}"

    def mock(self, name, script):
        (self.bin / name).write_text(f"#!/bin/bash\n{script}\n")
        (self.bin / name).chmod(0o755)
