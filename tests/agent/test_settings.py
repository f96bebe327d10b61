import pytest

from joulie.agent.settings import Settings
from joulie.api.errors import InputError
from joulie.config.settings import load
from joulie.nodecontrol.desired_state import shard_of

POOL = {"AGENT_MODE": "pool"}


@pytest.mark.parametrize(
    ("environ", "named"),
    [
        ({"NODE_NAME": ""}, "NODE_NAME"),
        ({"NODE_NAME": "../etc/x"}, "NODE_NAME"),
        ({"AGENT_MODE": "deamonset"}, "AGENT_MODE"),
        ({"TELEMETRY_GPU_CONTROL": "nnoe"}, "TELEMETRY_GPU_CONTROL"),
        (POOL | {"POOL_SHARDS": "0"}, "POOL_SHARDS"),
        (POOL | {"POOL_SHARDS": "2", "POOL_SHARD_ID": "2"}, "POOL_SHARD_ID"),
        (POOL | {"POD_NAME": "pool-1"}, "POD_NAME"),
        (POOL | {"POOL_NODE_SELECTOR": "a=(b"}, "POOL_NODE_SELECTOR"),
    ],
)
def test_what_must_not_be_guessed_stops_the_start(environ, named):
    with pytest.raises(InputError, match=f"^{named}: "):
        load(Settings, {"NODE_NAME": "n1"} | environ)


@pytest.mark.parametrize(
    ("environ", "shard"),
    [
        ({"POD_NAME": "joulie-agent-pool-12"}, 12),
        ({"POD_NAME": "joulie-agent-x7k2p"}, 0),
        ({"POD_NAME": "joulie-agent-pool-12", "POOL_SHARD_ID": "0"}, 0),
    ],
)
def test_the_shard_comes_from_the_pods_ordinal(environ, shard):
    assert load(Settings, POOL | {"POOL_SHARDS": "20"} | environ).pool.shard == shard


def test_shards_follow_the_published_fnv_1a_vectors():
    digests = [shard_of(name, 2**32) for name in ("", "a", "foobar")]
    assert digests == [0x811C9DC5, 0xE40C292C, 0xBF9CF968]
