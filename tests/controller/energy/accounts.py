"""Reads the stored accounts."""

from datetime import datetime

from tests.support.cluster import ACCOUNTS
from tests.support.waiting import eventually

HOUR, DAY = 3600, 86400
NOON = int(datetime.fromisoformat("2026-06-10T12:00Z").timestamp())


def stored(cluster):
    """The accounts by name, once the API server's cache shows them as they are."""

    def listed(query=""):
        items = cluster.get(ACCOUNTS + query)["items"]
        return dict(sorted((item["metadata"]["name"], item["spec"]) for item in items))

    eventually(lambda: listed() == listed("?resourceVersion=0"))
    return listed()
