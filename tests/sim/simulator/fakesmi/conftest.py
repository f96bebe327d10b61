import pytest

from tests.support.gpu_trees import GpuTree


@pytest.fixture
def tree(tmp_path):
    return GpuTree(tmp_path / "a node")
