import pytest

from tests.support.sandboxes import Sandbox
from tests.support.scratch import scratch_directory


@pytest.fixture
def sandbox(binaries):
    with scratch_directory() as directory:
        sandbox = Sandbox(directory / "a sandbox")
        yield sandbox
        sandbox.run("down")
