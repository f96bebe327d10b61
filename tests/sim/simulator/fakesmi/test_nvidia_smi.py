import pytest

from joulie.sim.simulator.fakesmi import nvidia_smi
from joulie.sim.simulator.fakesmi.host import ToolHost

LIMITS = "nvidia-smi --query-gpu=power.limit,enforced.power.limit --format=csv,noheader,nounits"


@pytest.fixture
def gpus(tree):
    return [tree.add_nvidia(0), tree.add_nvidia(1, power_min_limit_mw=250_000)]


def test_queries_give_canonical_headers_and_units(tree, gpus):
    query = "nvidia-smi -i 0 --query-gpu=index,name,power.draw,utilization.gpu,clocks.sm,pstate"
    assert tree.output(f"{query} --format=csv").splitlines() == [
        "index, name, power.draw [W], utilization.gpu [%], clocks.current.sm [MHz], pstate",
        "0, NVIDIA H100 NVL, 58.60 W, 7 %, 345 MHz, [N/A]",
    ]
    bare = tree.output(f"{query} --format=csv,nounits,noheader")
    assert bare == "0, NVIDIA H100 NVL, 58.60, 7, 345, [N/A]\n"


@pytest.mark.parametrize(
    "name",
    [
        "10",
        "GPU-0000000a-aaaa-bbbb-cccc-dddddddddddd",
        "00000000:1A:00.0",
        "0000:1a:00.0",
        "1a:00.0",
    ],
)
def test_a_gpu_is_named_by_index_uuid_or_bus_id(tree, gpus, name):
    tree.add_nvidia(10)
    assert tree.output(f"nvidia-smi -i {name},0 --query-gpu=index --format=csv") == "index\n10\n0\n"


def test_a_limit_reads_back_at_once(tree, gpus):
    assert tree.output("nvidia-smi -i 1 -pl 262.5").splitlines() == [
        "Power limit for GPU 00000000:11:00.0 was set to 262.50 W from 400.00 W.",
        "All done.",
    ]
    assert (gpus[1] / "power_limit_mw").read_text() == "262500\n"
    assert tree.output(LIMITS) == "400.00, 400.00\n262.50, 262.50\n"


def test_a_limit_out_of_one_gpus_range_is_written_to_none(tree, gpus):
    code, output, _ = tree.run("nvidia-smi --power-limit=220")
    assert code == 2
    assert "between 250.00 W and 400.00 W for GPU 00000000:11:00.0" in output
    assert tree.output(LIMITS) == "400.00, 400.00\n" * 2


def test_clock_locks_and_persistence(tree, gpus):
    for command, file, content in [
        ("-lgc 345,1400", "locked_gpu_clocks", "345,1400"),
        ("-lgc 900", "locked_gpu_clocks", "900,900"),
        ("-rgc", "locked_gpu_clocks", "none"),
        ("-pm 0", "persistence_mode", "Disabled"),
        ("-pm ENABLED", "persistence_mode", "Enabled"),
    ]:
        assert tree.output(f"nvidia-smi {command}").endswith("All done.\n")
        assert [(gpu / file).read_text() for gpu in gpus] == [f"{content}\n"] * 2


@pytest.mark.parametrize("setting", ["-lmc 1593", "-pl 300"])
def test_an_unsupported_setting_warns_and_exits_with_zero(tree, setting):
    gpu = tree.add_nvidia(0, power_limit_mw="[Not Supported]")
    output = tree.output(f"nvidia-smi {setting}")
    assert output.endswith(":00.0.\nTreating as warning and moving on.\nAll done.\n")
    assert tree.run(f"nvidia-smi {setting} -eow")[0] == 3
    assert (gpu / "locked_mem_clocks").read_text() == "[N/A]\n"
    assert tree.output(LIMITS) == "[Not Supported], 400.00\n"


def test_supported_clocks_are_listed_under_each_memory_clock(tree, gpus):
    output = tree.output("nvidia-smi -i 0 -q -d SUPPORTED_CLOCKS")
    rows = [" ".join(line.split()) for line in output.splitlines() if "MHz" in line]
    graphics = ["Graphics : 1785 MHz", "Graphics : 345 MHz"]
    assert rows == ["Memory : 2619 MHz", *graphics, "Memory : 1593 MHz", *graphics]


def test_a_lost_gpu_fails_the_whole_call_but_not_its_neighbours_own(tree, gpus):
    (gpus[0] / "lost").touch()
    code, output, _ = tree.run("nvidia-smi -L")
    assert code == 15
    assert output.splitlines() == [
        "Unable to determine the device handle for GPU0: 0000:10:00.0: Unknown Error",
        "GPU 1: NVIDIA H100 NVL (UUID: GPU-00000001-aaaa-bbbb-cccc-dddddddddddd)",
    ]
    assert tree.run(LIMITS)[0] == tree.run("nvidia-smi -i 0 -pl 300")[0] == 15
    assert tree.output(f"{LIMITS} -i 1") == "400.00, 400.00\n"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("--query-gpu=watts --format=csv", 2),
        ("--query-gpu=name", 2),
        ("-pl nan", 2),
        ("-pl", 2),
        ("-lgc 900,345", 2),
        ("-pm maybe", 2),
        ("-ac 2619,1785", 3),
        ("-i 2 -L", 6),
        ("topo -m", 64),
        ("--bogus", 255),
        ("-L -rgc", 255),
    ],
)
def test_exit_codes(tree, gpus, arguments, code):
    assert tree.run(f"nvidia-smi {arguments}")[0] == code


def test_without_a_driver_or_privileges(tree):
    assert tree.run("nvidia-smi -L")[0] == 9
    tree.add_nvidia(0)
    code, output, _ = tree.run("nvidia-smi -pl 300", HWEMU_UNPRIVILEGED="True")
    assert (code, "Insufficient Permissions" in output) == (4, True)
    assert tree.run(LIMITS, HWEMU_UNPRIVILEGED="1")[1] == "400.00, 400.00\n"
    assert tree.run("nvidia-smi -pl 300", HWEMU_UNPRIVILEGED="yes")[0] == 0


@pytest.mark.parametrize(("marker", "code"), [("driver_upgraded", 18), ("gpu_access_lost", 255)])
def test_a_stale_container_reaches_no_gpu(tree, gpus, marker, code):
    (tree.state / marker).touch()
    for command in (LIMITS, "nvidia-smi -L", "nvidia-smi -pl 300"):
        status, output, _ = tree.run(command)
        assert (status, output.partition(":")[0]) == (code, "Failed to initialize NVML")
    (tree.state / marker).unlink()
    assert tree.output(LIMITS) == "400.00, 400.00\n" * 2


def test_each_gpu_without_persistence_mode_slows_a_call(tree, monkeypatch):
    for index in range(9):
        tree.add_nvidia(index, persistence_mode="Disabled" if index else "Enabled")
    (tree.state / "gpu_init_ms").write_text("3125")
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    for arguments in (["-L"], ["-L", "-i", "1"], ["-L", "-i", "0"]):
        nvidia_smi.run(arguments, ToolHost(tree.environ), "")
    assert waits == [25, 3.125, 0]
