import subprocess

import pytest

from joulie.sim.simulator.fakesmi.executable import executable


def test_the_executable_is_reproducible():
    assert executable() == executable()


def test_a_tool_that_is_not_listed_is_not_installed(tree):
    tree.list_tools({"rocm-smi": {}})
    absent = (127, "", "fakesmi: nvidia-smi is not installed on this emulated node\n")
    assert tree.run("nvidia-smi -L") == absent
    (tree.state / "tools.json").unlink()
    assert tree.run("nvidia-smi -L") == absent


@pytest.mark.parametrize("text", ["{", "[]", '{"schemaVersion": 2, "tools": {}}'])
def test_a_broken_listing_is_named(tree, text):
    (tree.state / "tools.json").write_text(text)
    code, _, errors = tree.run("nvidia-smi -L")
    assert (code, "tools.json" in errors, "Traceback" in errors) == (1, True, False)


def test_the_first_unmet_requirement_ends_the_call(tree, tmp_path):
    requires = [
        {"paths": ["/loader"], "exit": 127},
        {"paths": ["/nvml.so", "/other-nvml.so"], "exit": 12, "stderr": "no NVML"},
    ]
    tree.list_tools({"nvidia-smi": {"requires": requires}})
    tree.add_nvidia(0)

    def run():
        return tree.run("nvidia-smi -L", HWEMU_ROOTFS=str(tmp_path))

    assert run() == (127, "", "")
    (tmp_path / "loader").touch()
    assert run() == (12, "", "no NVML\n")
    (tmp_path / "other-nvml.so").touch()
    assert run()[0] == 0


def test_a_tool_hangs_for_as_long_as_the_fault_lasts(tree):
    tree.add_nvidia(0)
    (fault := tree.state / "tool_hang").touch()
    process = tree.start("nvidia-smi -L")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(timeout=0.7)
    fault.unlink()
    assert process.communicate(timeout=60)[0].startswith("GPU 0")
