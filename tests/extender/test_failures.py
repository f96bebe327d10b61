import http.client
import json
from contextlib import closing

from joulie.extender.wire import MAX_BODY_BYTES
from joulie.sim.sandbox.roles import ROLES, rule
from tests.support.cluster import TWINS, http_get
from tests.support.extender import Extender, asked_pod, twin_status
from tests.support.waiting import eventually

QUESTION = {"Pod": asked_pod(), "NodeNames": ["n1"]}
CURRENT = "joulie_scheduler_cache_current"


def test_bad_requests_are_refused_and_the_next_good_one_is_served(cluster):
    extender = Extender.start(cluster)
    for path in ("/filter", "/prioritize"):
        status, answer = extender.send(path, b"{not json")
        assert status == 400
        assert "malformed" in json.loads(answer)["error"]
        assert extender.send(path, b'{"Pod":' * 100_000)[0] == 400
        assert extender.send(path, QUESTION | {"NodeNames": ["n"] * 60_000})[0] == 413
        assert extender.send(path)[0] == 405
    assert extender.send("/filter", b"not gzip", {"Content-Encoding": "gzip"})[0] == 400

    unannounced = (b" " * 2**20 for _ in range((MAX_BODY_BYTES >> 20) + 1))
    assert extender.send("/filter", unannounced)[0] == 413
    with closing(http.client.HTTPConnection(extender.address, timeout=60)) as connection:
        connection.request("POST", "/filter", headers={"Content-Length": MAX_BODY_BYTES + 1})
        assert connection.getresponse().status == 413, "before any of the body is sent"

    assert extender.scores(["n1"]) == [5]
    assert extender.service.metric("joulie_scheduler_refused_requests_total", code="413") == 4


def test_malformed_objects_are_skipped_and_counted(cluster):
    cluster.add_twin("good", status=twin_status("eco"))
    cluster.add_twin("misnamed", {"nodeName": "other"}, twin_status("eco"))
    cluster.add_node("absurd", resources={"cpu": "1e200"})
    extender = Extender.start(cluster)

    assert extender.passing(["good", "other", "absurd"]) == ["other", "absurd"]
    for kind in ("NodeTwin", "Node"):
        assert extender.service.metric("joulie_scheduler_malformed_objects_total", kind=kind) == 1
    assert "skipping NodeTwin misnamed" in extender.service.log


def test_nothing_is_answered_until_every_cache_has_synced(cluster):
    all_but_twins = [r for r in ROLES["extender"] if "nodetwins" not in r["resources"]]
    all_but_twins.append(rule("joulie.io", "nodehardwares", "list watch"))
    kubeconfig = cluster.plane.add_account("extender-without-twins", all_but_twins)
    extender = Extender.start(cluster, {"KUBECONFIG": kubeconfig}, wait=False)
    for kind in ("Node", "NodeHardware", "Pod"):
        eventually(lambda kind=kind: extender.service.metric(CURRENT, kind=kind))

    assert extender.send("/healthz") == (200, b"ok")
    assert http_get(f"{extender.service.url}/healthz") == "ok"
    assert extender.send("/readyz")[0] == extender.send("/debug/scoring")[0] == 503
    assert extender.send("/filter", QUESTION)[0] == extender.send("/prioritize", QUESTION)[0] == 503

    cluster.set_release_marker()
    eventually(lambda: extender.passing(["n1"]))


def test_without_the_api_server_it_answers_from_memory_and_then_catches_up(cluster):
    cluster.add_twin("n1", status=twin_status("eco"))
    hasty = Extender.start(cluster, {"CACHE_TTL": "0"}, name="hasty")
    patient = Extender.start(cluster, {"CACHE_TTL": "1h"}, name="patient")

    cluster.stop_apiserver()
    eventually(lambda: hasty.send("/readyz")[0] == 503)
    eventually(lambda: patient.service.metric(CURRENT, kind="NodeTwin") == 0)
    assert patient.send("/readyz")[0] == 200
    assert (hasty.passing(["n1"]), hasty.scores(["n1"])) == ([], [10])

    cluster.plane.start_apiserver()
    eventually(lambda: cluster.patch(f"{TWINS}/n1/status", {"status": twin_status()}))
    eventually(lambda: hasty.passing(["n1"]) and hasty.send("/readyz")[0] == 200)
