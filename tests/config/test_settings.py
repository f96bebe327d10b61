from dataclasses import dataclass

import pytest

from joulie.api.errors import InputError
from joulie.config import settings as s


@dataclass(frozen=True)
class Inner:
    on: bool = s.setting("ON", "false", s.boolean, "", aliases=("OLD_ON",))
    word: str = s.setting("WORD", "some", str, "", empty_is_a_value=True)


@dataclass(frozen=True)
class Outer:
    inner: Inner = s.group(Inner)
    wait: float = s.setting("WAIT", "1m", s.interval, "")
    mode: str = s.setting("MODE", "pool", s.one_of("pool", "daemonset"), "", fatal=True)


def test_unset_and_empty_mean_the_default():
    assert s.load(Outer, {"WAIT": " "}) == Outer() == Outer(Inner(False, "some"), 60, "pool")


def test_case_and_spaces_do_not_matter():
    loaded = s.load(Outer, {"ON": " Yes ", "MODE": "DaemonSet", "WORD": ""})
    assert loaded == Outer(Inner(True, ""), 60, "daemonset")


@pytest.mark.parametrize(("name", "value"), [("ON", "ture"), ("WAIT", "0s"), ("WAIT", "5")])
def test_a_typo_keeps_the_default_and_warns_once(caplog, name, value):
    assert s.load(Outer, {name: value}) == Outer()
    assert [message.split(":")[0] for message in caplog.messages] == [name]


def test_a_strict_variable_stops_the_start():
    with pytest.raises(InputError, match=r"MODE: .*did you mean 'pool'"):
        s.load(Outer, {"MODE": "pol"})


def test_a_deprecated_name_is_read_only_when_the_new_one_is_unset(caplog):
    assert not s.load(Outer, {"ON": "0", "OLD_ON": "1"}).inner.on
    assert s.load(Outer, {"OLD_ON": "1"}).inner.on
    assert caplog.messages == ["OLD_ON is deprecated; set ON instead"]


@pytest.mark.parametrize("text", ["nan", "inf", "1.5", "0", "11", "x"])
def test_integers_are_whole_and_in_range(text):
    with pytest.raises(ValueError, match=text):
        s.integer(1, 10)(text)


def test_listen_addresses():
    assert s.listen_address(":8080") == (None, 8080)
    assert s.listen_address("[::1]:1") == ("::1", 1)
    with pytest.raises(ValueError, match=":8080"):
        s.listen_address("8080")
