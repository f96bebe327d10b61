"""The commit that users run today, taken from the git history."""

import io
import subprocess
import tarfile
from pathlib import Path

RELEASED = "9412cc8"
ROOT = Path(__file__).parents[2]


def extract_released(directory, *paths):
    """Write these paths of that commit, or all, to the directory. False if the history lacks it."""
    archive = subprocess.run(["git", "archive", RELEASED, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return False
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory, filter="data")
    return True
