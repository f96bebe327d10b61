import pytest

from joulie.api.errors import InputError
from joulie.config.settings import load
from joulie.controller.settings import Settings
from joulie.telemetry.promql import facility_query, otel_power


@pytest.mark.parametrize(
    "environ",
    [
        {"NODE_SELECTOR": "a in b"},
        {"POWER_PROFILE_LABEL": "not a key"},
        {"NODE_POWER_PRESET": "scaphandre"},
        {"NODE_POWER_PRESET": "custom"},
        {"NODE_POWER_PRESET": "otel", "NODE_POWER_PROMETHEUS_QUERY": "watts"},
        {"NODE_POWER_SCOPE": "rack"},
        {"NODE_POWER_SCOPE": "host", "NODE_POWER_PRESET": "kepler"},
        {"PROMETHEUS_RESOURCE_ATTRIBUTES": "promoted"},
        {"FACILITY_POLL_INTERVAL": "0s"},
        {"FACILITY_CARBON_INTENSITY_UNIT": "g/J"},
        {"FACILITY_CARBON_INTENSITY_QUERY": "grid"},
    ],
)
def test_a_setting_that_cannot_be_guessed_stops_the_start(environ):
    with pytest.raises(InputError, match=next(iter(environ))):
        load(Settings, environ)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NODE_POWER_SOURCE", "kepler"),
        ("GOVERNOR_CONTROL", "yes"),
        ("CPU_GOVERNOR_ECO_PRESET", "powersave"),
        ("GPU_GOVERNOR_ECO_CEILING_PCT_OF_MAX", "0"),
        ("GPU_GOVERNOR_MODEL_PRESETS_JSON", '["L40S"]'),
        ("PROMETHEUS_RATE_WINDOW", "5s"),
        ("FACILITY_POLL_INTERVAL", "30"),
    ],
)
def test_any_other_bad_value_keeps_the_default_and_warns(name, value, caplog):
    assert load(Settings, {name: value}) == Settings()
    assert name in caplog.text


@pytest.mark.parametrize(
    ("unit", "grams"),
    [("gCO2eq/kWh", 1), ("KG/MWH", 1), ("tCO2e/MWh", 1000), ("lbsCO2/MWh", 0.45359237)],
)
def test_carbon_units(unit, grams):
    settings = load(Settings, {"FACILITY_CARBON_INTENSITY_UNIT": unit})
    assert settings.facility.carbon_grams_per_kwh == pytest.approx(grams)


@pytest.mark.parametrize(
    ("translation", "energy", "rack"),
    [
        ("NoTranslation", "hw.energy", "joulie.rack.power"),
        ("NoUTF8EscapingWithSuffixes", "hw.energy_joules_total", "joulie.rack.power_watts"),
    ],
)
def test_dotted_names_are_quoted(translation, energy, rack):
    """Only the text is checked: these forms need Prometheus 3."""
    environ = {"PROMETHEUS_NAME_TRANSLATION": translation, "PROMETHEUS_RATE_WINDOW": "90s"}
    dialect = load(Settings, environ).prometheus.dialect
    query = otel_power(dialect, "components", "", joined=False)
    assert query.key == "k8s.node.name"
    assert query.text.startswith(
        'sum by ("k8s.node.name") (max by ("k8s.node.name", "hw.type", "hw.id") '
        f'(rate({{"{energy}", "hw.type"=~"cpu|gpu"}}[90s]))'
    )
    racks = facility_query(dialect, "rack_power", "otel", "")
    assert racks.text.endswith(f'sum by ("joulie.rack.name") ({{"{rack}"}})')
