import pytest

from tools.generate import generated_files
from tools.reference.labels import described_keys
from tools.reference.values import described_values, read_comments


def test_generated_files_match_the_code():
    outdated = [path.name for path, text in generated_files().items() if path.read_text() != text]
    assert not outdated, "run `make generate`"


VALUES = """\
# The file's own heading.

# How it runs.
agent:
  mode: pool # AGENT_MODE
  # Its requests,
  # in two lines.
  resources:
    requests: {cpu: 1}
  # Without a default.
  #port: 80
"""
SCHEMA = {"properties": {"agent": {"properties": {"mode": {}, "port": {}}}}}


def test_a_value_is_described_by_the_comment_above_it_or_by_its_variable():
    comments = read_comments(VALUES)
    assert {path: comments[path] for path, _ in described_values(comments, SCHEMA)} == {
        ("agent", "mode"): ("", "AGENT_MODE"),
        ("agent", "resources"): ("Its requests, in two lines.", None),
        ("agent", "port"): ("Without a default.", None),
    }


@pytest.mark.parametrize(
    ("text", "schema", "named"),
    [
        (VALUES + "  image: {}\n", SCHEMA, "agent.image"),
        (VALUES + "# Not right above it.\n\nreplicas: 1\n", SCHEMA, "replicas"),
        (VALUES, {"properties": {"agent": {"properties": {"shards": {}}}}}, "agent.shards"),
    ],
    ids=["nested", "at the top", "only in the schema"],
)
def test_a_value_without_a_description_is_refused(text, schema, named):
    with pytest.raises(ValueError, match=f"describe {named} "):
        list(described_values(read_comments(text), schema))


def test_a_key_without_a_docstring_is_refused():
    declaration = 'RACK = "joulie.io/rack"\n"""Node label: Its rack."""\n'
    assert described_keys([declaration]) == {"joulie.io/rack": "Node label: Its rack."}
    with pytest.raises(ValueError, match=r"joulie\.io/row"):
        described_keys([declaration, 'labels.get("joulie.io/row")'])
