"""The simulator's generated reference gives every key and name a meaning."""

import ast
import inspect
import re
from pathlib import Path

import msgspec
import pytest

from joulie.sim.replay import summary
from joulie.sim.simulator import controls
from tools.reference import formats as reference

DOCS = Path(__file__).parents[1] / "docs"


class HalfDescribed(msgspec.Struct, rename="camel"):
    """A mapping with a key that has no meaning."""

    max_watts: float = 5.0
    """The most that it draws."""
    min_watts: float = 1.0


@pytest.fixture(scope="module")
def page():
    """Rendering fails if anything that the page lists has no meaning."""
    return reference.page()


def test_a_key_is_listed_with_its_type_default_and_meaning():
    rows = reference.keys(HalfDescribed, without=["min_watts"]).splitlines()
    assert rows[-1] == "| `maxWatts` | number | `5` | The most that it draws. |"


def test_a_key_without_a_meaning_is_refused():
    with pytest.raises(reference.Undescribed, match=r"HalfDescribed\.min_watts"):
        reference.keys(HalfDescribed)


def test_a_name_that_its_docstring_leaves_out_is_refused():
    with pytest.raises(reference.Undescribed, match=r"describe gpu\.reset$"):
        reference.constant(controls, "ACTIONS", [*controls.ACTIONS, "gpu.reset"])


def test_every_key_of_the_replay_summary_is_described(page):
    keys = {
        key.value
        for node in ast.walk(ast.parse(inspect.getsource(summary)))
        if isinstance(node, ast.Dict)
        for key in node.keys
        if isinstance(key, ast.Constant)
    }
    text = page.partition("### summary.json")[2].partition("###")[0]
    assert "steadySaving" in keys
    assert sorted(key for key in keys if f"`{key}`" not in text) == []


def test_links_to_its_sections_lead_somewhere(page):
    headings = re.findall(r"^#+ (.*)", page, re.MULTILINE)
    anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    manual = "".join(path.read_text() for path in DOCS.rglob("*.md"))
    links = re.findall(r"formats\.md#([\w-]+)", manual) + re.findall(r"\]\(#([\w-]+)", page)
    assert links
    assert sorted(set(links) - anchors) == []
