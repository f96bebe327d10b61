"""No file, however odd or large, ends in anything but a result or a message."""

import json
import os
import random
from contextlib import suppress

import pytest
import yaml

from joulie.api.errors import InputError
from joulie.config.yaml_loader import load_documents
from tests.inputs.mutations import bodies, mutations
from tests.inputs.samples import SAMPLES

CASES_PER_FILE = 25
YAML_FILES = [name for name in SAMPLES if name.endswith(".yaml")]


def chain(link, length):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {link.replace('@', f'*a{n}')}\n" for n in range(length)
    )


BOMBS = {
    "deep": ("a: " + "[" * 100_000, "nest.*flatten it"),
    "deep by aliases": (chain("[" * 30 + "@" + "]" * 30, 100), "nested deeper"),
    "deep by merges": (chain("{<<: @}", 500), "nested deeper"),
    "wide": (chain(f"[{'@, ' * 9}]", 30), "expands to more"),
    "long": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 2000}]", "expands to more"),
    "long key": (f"? {'a.' * 50_000}\n: 1", "a key of more than"),
}


def clean_and_odd_files(name, text):
    """The sample written again unchanged, and in the same way with one odd value each."""
    if name.endswith(".yaml"):
        documents = load_documents(text, name)  # plain YAML 1.1 would turn 17:00 into 1020
        lists = [each for each in mutations(documents) if isinstance(each, list)]
        cases = [documents, *some(lists)]
        return [yaml.dump_all(each, Dumper=yaml.CSafeDumper).encode() for each in cases]
    if name.endswith(".csv"):
        clean = dict(enumerate(text.replace("\n", ",\n").split(",")))
        tables = [clean, *some(list(mutations(clean)))]
        cells = (table.values() for table in tables if isinstance(table, dict))
        return [",".join(map(str, each)).replace(",\n", "\n").encode() for each in cells]
    document = json.JSONDecoder().raw_decode(text)[0]
    return [json.dumps(document).encode(), *some(list(bodies(document)))]


def some(cases):
    return random.Random(0).sample(cases, CASES_PER_FILE)


@pytest.mark.parametrize("name", SAMPLES)
def test_an_odd_value_anywhere_gives_a_result_or_a_message(tmp_path, name):
    path, sample = tmp_path / name, SAMPLES[name]
    (clean, *files), accepted = clean_and_odd_files(name, sample.text), 0
    path.write_bytes(clean)
    assert sample.read(path)  # so a refusal below is due to the odd value
    for content in files:
        path.write_bytes(content)
        with suppress(InputError):
            assert "=nan" not in repr(sample.read(path)), content
            accepted += 1
    assert 0 < accepted < len(files)


@pytest.mark.parametrize("name", YAML_FILES)
def test_yaml_bombs_are_refused(tmp_path, name):
    for bomb, message in BOMBS.values():
        (path := tmp_path / name).write_text(f"kind: List\n{bomb}")
        with pytest.raises(InputError, match=message):
            SAMPLES[name].read(path)


@pytest.mark.parametrize("name", ["trace.jsonl", "nodes.json"])
def test_deep_json_is_refused(tmp_path, name):
    (path := tmp_path / name).write_text('{"a":' * 100_000)
    with pytest.raises(InputError, match="nested too deeply"):
        SAMPLES[name].read(path)


@pytest.mark.parametrize("name", SAMPLES)
def test_an_oversized_file_is_refused(tmp_path, name):
    (path := tmp_path / name).touch()
    os.truncate(path, 2**30)
    with pytest.raises(InputError, match="larger than the limit"):
        SAMPLES[name].read(path)


@pytest.mark.parametrize("name", ["spec.yaml", "classes.yaml", "guard.yaml", "scenario.yaml"])
def test_a_flood_of_mistakes_gets_a_short_message(tmp_path, name):
    flood = "".join(f"key{n}: 1\n" for n in range(2500))
    (path := tmp_path / name).write_text(flood + SAMPLES[name].text)
    with pytest.raises(InputError, match="key0") as refusal:
        SAMPLES[name].read(path)
    assert str(refusal.value).count("\n") <= 100
