"""The limits of one reading, and that no namespace's queries hold up another's."""

import asyncio

from joulie.controller.workloads.queries import GroupedQueries, QueryLimits
from joulie.telemetry.fetch import FetchError, TooExpensive


async def run(queries, wanted, failure=lambda *_: None):
    asked = []

    async def ask(metric, namespaces):
        asked.append((metric, "".join(namespaces)))
        await asyncio.sleep(0)
        if error := failure(metric, namespaces):
            raise error

    return asked, await queries.run(wanted, ask)


async def test_a_query_is_for_only_so_many_namespaces_and_pods():
    queries = GroupedQueries(QueryLimits(namespaces=3, pods=10))
    asked, unread = await run(queries, {"m": dict.fromkeys("abcde", 1) | {"f": 50, "g": 1}})
    assert (asked, unread) == ([("m", "abc"), ("m", "de"), ("m", "f"), ("m", "g")], {})


async def test_namespaces_take_turns_within_the_number_of_queries():
    wanted = {f"m{i}": {"a": 1} for i in range(10)} | {"x": {"b": 1}, "y": {"b": 1}}
    asked, unread = await run(GroupedQueries(QueryLimits(queries=5, at_once=1)), wanted)
    assert [namespace for _, namespace in asked] == list("ababa")
    assert unread == {(f"m{i}", "a"): None for i in range(3, 10)}


async def test_queries_that_never_end_hold_up_neither_others_nor_the_reading():
    async def ask(_, namespaces):
        await asyncio.sleep(3600 if "a" in namespaces else 0)

    wanted = {f"m{i}": {"a": 1} for i in range(10)} | {f"x{i}": {"b": 1} for i in range(3)}
    unread = await GroupedQueries(QueryLimits(at_once=2, total_time=0.3)).run(wanted, ask)
    assert unread.keys() == {(f"m{i}", "a") for i in range(10)}


async def test_one_that_failed_is_asked_alone_until_it_succeeds():
    queries, wanted = GroupedQueries(QueryLimits()), {"m": dict.fromkeys("abc", 1)}
    _, unread = await run(queries, wanted, lambda _, names: "b" in names and TooExpensive("large"))
    assert unread.keys() == {("m", "b")}
    assert await run(queries, wanted) == ([("m", "ac"), ("m", "b")], {})
    assert await run(queries, wanted) == ([("m", "abc")], {})


async def test_a_server_that_is_down_is_not_asked_again_for_each_namespace():
    down, wanted = FetchError("refused"), {"m": dict.fromkeys("ab", 1)}
    asked, unread = await run(GroupedQueries(QueryLimits()), wanted, lambda *_: down)
    assert (asked, unread) == ([("m", "ab")], {("m", "a"): down, ("m", "b"): down})
