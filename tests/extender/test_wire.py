import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulie.api.errors import InputError
from joulie.api.labels import POWER_PROFILE
from joulie.extender import wire
from tests.support.extender import asked_pod

POD = asked_pod(performance=True, requests={"cpu": "500m"})


def parse(body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return wire.ArgsParser(POWER_PROFILE).parse(data)


@pytest.mark.parametrize("case", [str, str.lower, str.upper, str.swapcase])
def test_keys_match_in_any_case(case):
    by_name = parse({case("Pod"): POD, case("Nodes"): None, case("NodeNames"): ["A", "b"]})
    nodes = [{"metadata": {"name": "A", "labels": None}}, {"metadata": {"name": "b"}}]
    whole = parse({case("Pod"): POD, case("Nodes"): {case("Items"): nodes}})

    for question in (by_name, whole):
        assert question.names == ["A", "b"]
        assert question.pod.key == "default/asked"
        assert (question.pod.demand.performance, question.pod.demand.cores) == (True, 0.5)
    assert by_name.whole is None
    assert whole.whole.labelled_eco == [False, False]


@pytest.mark.parametrize(
    ("nodes", "survivors"),
    [
        ({"Nodes": None, "NodeNames": []}, {"nodenames": []}),
        ({"Nodes": {"metadata": {}, "items": None}, "NodeNames": None}, {"nodes": {"items": []}}),
    ],
)
def test_no_candidates_get_an_empty_answer_in_the_form_asked(nodes, survivors):
    question = parse({"Pod": POD} | nodes)
    assert json.loads(wire.filter_answer(question, {})).items() >= survivors.items()
    assert wire.priority_answer(question, []) == b"[]"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "truncated"),
        (b'{"Pod": ', "truncated"),
        (b"[]", "Expected `object"),
        (b"null", "no Pod"),
        (b'{"Pod": {}, "NodeNames": ["\xff"]}', "NodeNames"),
        (b'{"Pod": {"x": ' + b"[" * 200_000 + b"]" * 200_000 + b"}}", "nested too deeply"),
        ({"NodeNames": ["a"]}, "no Pod"),
        ({"Pod": POD}, "names no nodes"),
        ({"Pod": POD, "NodeNames": [1]}, "NodeNames"),
        ({"Pod": POD, "Nodes": {"items": [{"metadata": {}}]}}, "Nodes.items.*`name`"),
        ({"Pod": {"spec": []}, "NodeNames": []}, r"Pod.*\$\.spec"),
        ({"Pod": asked_pod(requests={"cpu": "lots"}), "NodeNames": []}, "'lots' is not a quantity"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_refused_with_its_cause(body, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        parse(body)
    assert not isinstance(refusal.value, wire.TooLarge)


def test_each_limit_is_enforced():
    assert len(parse({"Pod": POD, "NodeNames": ["n"] * wire.MAX_NODES}).names) == wire.MAX_NODES
    with pytest.raises(wire.TooLarge, match="nodes"):
        parse({"Pod": POD, "NodeNames": ["n"] * (wire.MAX_NODES + 1)})
    with pytest.raises(wire.TooLarge, match="Pod"):
        parse({"Pod": {"note": "x" * wire.MAX_POD_BYTES}, "NodeNames": []})
    with pytest.raises(wire.TooLarge, match="values"):
        parse(b'{"Nodes": {"items": [' + b"0," * (wire.MAX_VALUES + 1) + b"0]}}")


def many_keys(count):
    return b"".join(b'"%x":0,' % key for key in range(count)) + b'"last":0'


@pytest.mark.parametrize(
    ("before", "middle", "after", "cause"),
    [
        (b"{", lambda: many_keys(200_000), b"}", "the request has more than 64 keys"),
        (b'{"Pod":{},"Nodes":{', lambda: many_keys(200_000), b"}}", "Nodes has more than 64 keys"),
        (b'{"Pod":{},"NodeNames":[', lambda: b'"ab",' * 400_000, b'""]}', "50,000 nodes"),
        (b'{"Pod":{"spec":{"containers":[', lambda: b"{}," * 600_000, b"{}]}}}", "100,000 objects"),
        (
            b'{"Pod":{},"Nodes":{"items":[{"metadata":{"name":"',
            lambda: b"n" * 2_000_000,
            '\N{BATTERY}"}}]}}'.encode(),
            "too long",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wide_request_is_refused_before_it_is_built(before, middle, after, cause):
    body = before + middle() + after
    tracemalloc.start()
    try:
        with pytest.raises(wire.TooLarge, match=cause):
            parse(body)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * len(body)
    finally:
        tracemalloc.stop()


def test_node_objects_are_not_read_past_the_limit():
    nodes = b'{"metadata":{"name":"n"}},' * (wire.MAX_NODES + 1)
    with pytest.raises(wire.TooLarge, match="nodes"):
        parse(b'{"Pod":{},"Nodes":{"items":[' + nodes + b'"no Node"]}}')


def preemption(body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return wire.ArgsParser(POWER_PROFILE).parse_preemption(data)


@pytest.mark.parametrize(
    ("key", "victim"),
    [("NodeNameToMetaVictims", {"UID": "u"}), ("nodeNameToVictims", {"metadata": {"uid": "u"}})],
)
def test_victims_go_back_by_uid_for_the_nodes_that_are_allowed(key, victim):
    victims = {"Pods": [victim], "NumPDBViolations": 2}
    question = preemption({"Pod": POD, key: {"A": victims, "b": victims}})
    assert json.loads(wire.preemption_answer(question, [True, False])) == {
        "NodeNameToMetaVictims": {"A": {"Pods": [{"UID": "u"}], "NumPDBViolations": 2}}
    }


@pytest.mark.parametrize(
    ("victims", "cause", "too_large"),
    [
        (lambda: b"null", "names no victims", False),
        (lambda: b'{"a":null}', "Expected `object`", False),
        (lambda: b'{"a":{"Pods":[{}]}}', "no UID", False),
        (lambda: b'{"%s":{"Pods":[]}}' % (b"n" * 300), "too long", True),
        (lambda: b'{"a":{"Pods":[' + b"{}," * 100_001 + b"0]}}", "100,000 victims", True),
        (lambda: b"{" + b'"a":{"Pods":null},' * 50_001 + b'"b":0}', "50,000 nodes", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_victims_are_refused_with_the_cause(victims, cause, too_large):
    with pytest.raises(InputError, match=cause) as refusal:
        preemption(b'{"Pod":{},"NodeNameToMetaVictims":' + victims() + b"}")
    assert isinstance(refusal.value, wire.TooLarge) == too_large


KEYS = st.sampled_from(["Pod", "Nodes", "NodeNames", "items", "metadata", "name", "spec", "labels"])
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@pytest.mark.slow
@given(st.fixed_dictionaries({"Pod": st.just(POD) | DOCUMENTS, "Nodes": DOCUMENTS}), DOCUMENTS)
def test_any_document_is_either_answered_or_refused(request_, names):
    try:
        question = parse(request_ | {"NodeNames": names})
    except InputError:
        return
    answer = json.loads(wire.priority_answer(question, [5] * len(question.names)))
    assert [entry["host"] for entry in answer] == question.names
