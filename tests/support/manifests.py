"""Workloads for a sandbox, and their pods."""

from joulie.api.labels import FAKE_NODE


def workload(kind, name, *, cores="100m", stated=None, pod=None, **spec):
    template = {
        "metadata": {
            "labels": {"app": name},
            "annotations": {f"sim.joulie.io/{key}": value for key, value in (stated or {}).items()},
        },
        "spec": {
            "containers": [
                {"name": "app", "image": "v1", "resources": {"requests": {"cpu": cores}}}
            ],
            "tolerations": [{"key": FAKE_NODE, "operator": "Exists"}],
            "nodeSelector": {"kubernetes.io/os": "linux"},
            **(pod or {}),
        },
    }
    selector = {} if kind == "Job" else {"selector": {"matchLabels": {"app": name}}}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"template": template, **selector, **spec},
    }


def rolled_out(sandbox, name, *options):
    sandbox.kubectl("rollout", "status", name, "--timeout=90s", *options)


def pods_of(sandbox, app):
    return sandbox.objects_at(f"/api/v1/pods?labelSelector=app%3D{app}")
