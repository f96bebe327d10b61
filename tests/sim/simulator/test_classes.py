import pytest

from joulie.api.errors import InputError
from joulie.sim.simulator.classes import KEYS_WITHOUT_EFFECT, classes_or_none, read_classes
from joulie.sim.simulator.model_settings import ModelSettings
from joulie.sim.simulator.settings import WITHOUT_EFFECT
from tools.generate import ROOT

BASE = ModelSettings().with_both_thresholds()
GOOD = """\
classes:
  - name: dense
    matchLabels: {pool: dense, example.com/fast: true, generation: 5}
    model:
      BaseIdleW: "90"
      fMinMHz: 800
      alphaUtil: 1.2
      gpu: {maxWattsPerGpu: 350, powerModel: {betaCap: 1}}
  - name: rest
"""
BAD = """\
classes:
  - name: one
    matchLabels: {pool: dense.}
    model: {baseIdleW: -1, pMaxWatts: 400, cpuThermalThrottleStartC: 80}
  - matchLabels: [pool]
    model:
      gpu: {count: 1.5}
      cpuPowerCurve: [{loadPct: 0, powerW: 200}, {loadPct: 100, powerW: 100}]
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "classes.yaml"


def test_classes_are_read_as_people_type_them(file, caplog):
    file.write_bytes(GOOD.replace("\n", "\r\n").encode("utf-8-sig"))
    dense, rest = read_classes(file, BASE)
    assert dense.figures == {"base_idle_w": 90, "f_min_mhz": 800, "gpu_max_watts_per_gpu": 350}
    assert dense.matches({"pool": "dense", "example.com/fast": "true", "generation": "5", "a": "b"})
    assert not dense.matches({"pool": "dense"})
    assert rest.matches({})
    assert "no effect in this model: alphaUtil, gpu.powerModel" in caplog.text


def test_every_problem_is_reported_at_once_with_file_and_field(file):
    file.write_text(BAD)
    with pytest.raises(InputError) as refusal:
        read_classes(file, BASE)
    expected = [
        "classes[0].model: 'pMaxWatts' is unknown; did you mean 'pMaxW'?",
        "classes[0].model.baseIdleW: -1 must be at least 0",
        "classes[0].model: cpuThermalThrottleStartC (80) is above cpuThermalThrottleFullC (0)",
        "classes[0].matchLabels: no Node can have the label 'pool: dense.'",
        "classes[1].name: missing",
        "classes[1].matchLabels: write a mapping",
        "classes[1].model.cpuPowerCurve: at loadPct 100",
        "classes[1].model.gpu.count: 1.5 must be a whole number",
    ]
    lines = sorted(str(refusal.value).splitlines())
    for line, start in zip(lines, sorted(expected), strict=True):
        assert line.startswith(f"{file}: {start}")


@pytest.mark.parametrize("text", [BAD, "- name: a", "classes: 3", "classes: [", None])
def test_a_broken_or_absent_file_drops_every_class_with_one_warning(file, caplog, text):
    if text:
        file.write_text(text)
    assert classes_or_none(file, BASE) == []
    assert [str(file) in record.getMessage() for record in caplog.records] == [True]


def test_the_manual_lists_all_that_has_no_effect():
    manual = (ROOT / "docs/reference/formats.md").read_text()
    class_only = KEYS_WITHOUT_EFFECT[-3:]
    assert [name for name in (*WITHOUT_EFFECT, *class_only) if f"`{name}`" not in manual] == []
