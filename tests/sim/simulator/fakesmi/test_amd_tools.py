import json

import pytest


@pytest.fixture
def cards(tree):
    return [tree.add_amd(0), tree.add_amd(1, input=None, average=95)]


def caps(cards):
    return [int(next(card.glob("hwmon/*/power1_cap")).read_text()) // 10**6 for card in cards]


def level(card):
    return (card / "power_dpm_force_performance_level").read_text().strip()


def test_rocm_smi_shows_text_between_banners(tree, cards):
    lines = tree.output("rocm-smi --showproductname -d 1").splitlines()
    assert "GPU[1]\t\t: Card Series: \t\tAMD Instinct MI300X" in lines
    assert "GPU[1]\t\t: GFX Version: \t\tgfx942" in lines
    assert {len(line) for line in lines if line.startswith("=")} == {90}


def test_rocm_smi_shows_json_by_the_sensor_that_a_card_has(tree, cards):
    tree.add_amd(2, cap=0, input=None, average=0)
    shown = json.loads(tree.output("rocm-smi --showpower --json"))
    assert shown == {
        "card0": {"Current Socket Graphics Package Power (W)": "120.0"},
        "card1": {"Average Graphics Package Power (W)": "95.0"},
        "card2": {"Average Graphics Package Power (W)": "N/A (Secondary die)"},
    }


def test_rocm_smi_sets_and_resets(tree, cards):
    tree.output("rocm-smi -d 0 --setpoweroverdrive 500 --autorespond y")
    assert caps(cards) == [500, 750]
    assert "Max Graphics Package Power (W): 500.0" in tree.output("rocm-smi --showmaxpower")
    tree.output("rocm-smi --resetpoweroverdrive")
    assert caps(cards) == [750, 750]
    tree.output("rocm-smi --setperflevel low")
    assert "Performance Level: low" in tree.output("rocm-smi --showperflevel")
    assert "BOOTUP DEFAULT*" in tree.output("rocm-smi --showprofile")
    tree.output("rocm-smi --setprofile compute")
    assert (level(cards[0]), (cards[0] / "pp_power_profile_mode").read_text()) == ("manual", "5\n")


def test_rocm_smi_exits_with_zero_when_a_setting_fails(tree, cards):
    for watts, environ in [(900, {}), (500, {"HWEMU_UNPRIVILEGED": "true"})]:
        code, _, errors = tree.run(f"rocm-smi --setpoweroverdrive {watts}", **environ)
        assert (code, errors.count("ERROR"), caps(cards)) == (0, 2, [750, 750])
    assert tree.run("rocm-smi --showpowercap")[0] == 2


def test_amd_smi_shows_limits_and_power(tree, cards):
    (row,) = json.loads(tree.output("amd-smi static --limit --json -g 1"))["gpu_data"]
    assert row["gpu"] == 1
    assert row["limit"]["ppt0"]["socket_power_limit"] == {"value": 750, "unit": "W"}
    rows = json.loads(tree.output("amd-smi metric --power --json"))["gpu_data"]
    assert [row["power"]["socket_power"]["value"] for row in rows] == [120, 95]
    assert "PERF_LEVEL: AMDSMI_DEV_PERF_LEVEL_AUTO" in tree.output("amd-smi metric --perf-level")


@pytest.mark.parametrize(("variant", "own", "other"), [("7.1", "", "ppt0"), ("7.2", "ppt0", "")])
def test_amd_smi_sets_a_cap_in_its_variants_words(tree, cards, variant, own, other):
    tree.list_tools({"amd-smi": {"variant": variant}})
    assert tree.run(f"amd-smi set -o {other} 500")[0] == 1
    assert "must be between" in tree.output(f"amd-smi set -o {own} 900")
    assert caps(cards) == [750, 750]
    tree.output(f"amd-smi set -g all -o {own} 500")
    tree.output("amd-smi reset -o -g 0")
    assert caps(cards) == [750, 500]


def test_amd_smi_sets_clocks_and_refuses(tree, cards):
    tree.output("amd-smi set --perf-level determinism")
    assert level(cards[0]) == "perf_determinism"
    tree.output("amd-smi set --clk-limit sclk max 1500")
    assert (cards[0] / "pp_od_clk_voltage").read_text() == "s 1 1500\nc\n"
    refusal = (1, "", "PermissionError: Command requires elevation\n")
    assert tree.run("amd-smi reset -o", HWEMU_UNPRIVILEGED="1") == refusal
    for bad in ("frobnicate", "metric --power -g 7", "set --perf-level fast"):
        assert tree.run(f"amd-smi {bad}")[0] == 1
