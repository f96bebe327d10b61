"""The cache under a watch that lags, made by holding the real watch back."""

import pytest

from joulie.controller.assume_cache import AssumeCache
from joulie.kube.informer import keep_all
from joulie.kube.resources import NODE_TWINS
from joulie.service.clock import Clock
from joulie.service.lifecycle import in_background
from tests.support.waiting import eventually_async


@pytest.fixture
async def cached(cluster, kube):
    """A cache of one twin with its watch stopped, and the policy names that it has shown."""
    shown = []
    cluster.add_twin("a", {"policy": {"name": "0"}})
    cache = AssumeCache(
        kube,
        NODE_TWINS,
        Clock(),
        keep_all,
        lambda _, __, new: shown.append(new and new.spec.policy.name),
    )
    async with in_background(cache.informer.run()):
        await cache.informer.synced.wait()
    return cache, shown


async def rename(kube, name):
    return await kube.patch(NODE_TWINS, "a", {"spec": {"policy": {"name": name}}})


async def catch_up(cache, check):
    async with in_background(cache.informer.run()):
        await eventually_async(check)


async def test_a_late_watch_does_not_bring_back_what_a_write_replaced(cached, kube):
    cache, shown = cached
    await rename(kube, "1")
    cache.wrote(await rename(kube, "2"))
    await rename(kube, "3")
    await catch_up(cache, lambda: "3" in shown)
    assert shown == ["0", "2", "3"]


async def test_a_late_watch_does_not_revive_a_deleted_object(cached, kube, cluster):
    cache, shown = cached
    twin = await rename(kube, "1")
    await kube.delete(NODE_TWINS, "a")
    cache.deleted(twin)
    cluster.add_twin("a", {"policy": {"name": "new"}})
    await catch_up(cache, lambda: "new" in shown)
    assert shown == ["0", None, "new"]


async def test_a_late_answer_does_not_revive_a_deleted_object(cached, kube):
    cache, shown = cached
    answer = await rename(kube, "1")
    await kube.delete(NODE_TWINS, "a")
    await catch_up(cache, lambda: None in shown)
    cache.wrote(answer)
    assert cache.items == {}


async def test_a_written_object_is_held_once(cached, kube):
    cache, _ = cached
    cache.wrote(written := await rename(kube, "1"))
    await catch_up(cache, lambda: cache.informer.items["a"] == written)
    assert cache.informer.items["a"] is cache.items["a"] is written
