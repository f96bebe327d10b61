"""The cache under a watch that lags, made by holding the real watch back."""

import pytest

from joulie.controller.assume_cache import AssumeCache
from joulie.kube.informer import whole
from joulie.kube.resources import NODE_TWINS
from joulie.service.lifecycle import in_background
from tests.support.waiting import eventually_async


@pytest.fixture
async def mirrored(cluster, kube):
    """A mirror of one twin with its watch stopped, and the policy names that it has shown."""
    shown = []
    cluster.add_twin("a", {"policy": {"name": "0"}})
    mirror = AssumeCache(
        kube, NODE_TWINS, whole, lambda _, new: shown.append(new and new.spec.policy.name)
    )
    async with in_background(mirror.informer.run()):
        await mirror.informer.synced.wait()
    return mirror, shown


async def rename(kube, name):
    return await kube.patch(NODE_TWINS, "a", {"spec": {"policy": {"name": name}}})


async def catch_up(mirror, check):
    async with in_background(mirror.informer.run()):
        await eventually_async(check)


async def test_a_late_watch_does_not_bring_back_what_a_write_replaced(mirrored, kube):
    mirror, shown = mirrored
    await rename(kube, "1")
    mirror.wrote(await rename(kube, "2"))
    await rename(kube, "3")
    await catch_up(mirror, lambda: "3" in shown)
    assert shown == ["0", "2", "3"]


async def test_a_late_watch_does_not_revive_a_deleted_object(mirrored, kube, cluster):
    mirror, shown = mirrored
    twin = await rename(kube, "1")
    await kube.delete(NODE_TWINS, "a")
    mirror.deleted(twin)
    cluster.add_twin("a", {"policy": {"name": "new"}})
    await catch_up(mirror, lambda: "new" in shown)
    assert shown == ["0", None, "new"]


async def test_a_late_answer_does_not_revive_a_deleted_object(mirrored, kube):
    mirror, shown = mirrored
    answer = await rename(kube, "1")
    await kube.delete(NODE_TWINS, "a")
    await catch_up(mirror, lambda: None in shown)
    mirror.wrote(answer)
    assert mirror.items == {}
