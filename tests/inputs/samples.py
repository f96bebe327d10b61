"""A clean example of each file that users write, with the function that reads it."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from joulie.guard.config import read_config
from joulie.kube.kubeconfig import Kubeconfig
from joulie.sim.scenario.plan import read_plan
from joulie.sim.simulator.catalogue import read_catalogue
from joulie.sim.simulator.classes import read_classes
from joulie.sim.simulator.gpus.snapshot import build_inventory, read_manifests
from joulie.sim.simulator.model_settings import ModelSettings
from joulie.sim.world.calibration import read_sweeps
from joulie.sim.world.inputs.budgets import read_budgets
from joulie.sim.world.inputs.grid import read_carbon, read_prices
from joulie.sim.world.inputs.inventory import read_inventory
from joulie.sim.world.inputs.trace import read_trace
from joulie.sim.world.profiles.cluster import read_cluster_spec
from joulie.sim.world.profiles.library import ProfileLibrary

EXAMPLES = Path(__file__).parents[2] / "examples"
_BUILTIN = ProfileLibrary()


class Sample(NamedTuple):
    read: Callable[[Path], object]
    text: str


def _scenario(path):
    plan = read_plan(path)
    return replace(plan, scenario=replace(plan.scenario, files=()))


def _manifests(path):
    build_inventory(objects := read_manifests([path]))
    return objects


def _inventory(path):
    return read_inventory(path, _BUILTIN).machines


def _trace(path):
    return read_trace(path).jobs


_JOB = {
    "type": "job",
    "jobId": "train",
    "submitTimeOffsetSec": 12.5,
    "intentClass": "performance",
    "podTemplate": {"requests": {"cpu": "4", "memory": "8Gi", "nvidia.com/gpu": 2}},
    "work": {"cpuUnits": 2400, "gpuUnits": 1200.5},
    "workloadProfile": {"gpuUtilization": 0.9},
}
_NODE = {
    "kind": "Node",
    "metadata": {"name": "gpu-0", "labels": {"nvidia.com/gpu.product": "NVIDIA-L40S"}},
    "status": {"allocatable": {"cpu": "63500m", "memory": "512Gi", "nvidia.com/gpu": "4"}},
}
_POD = {
    "kind": "Pod",
    "metadata": {"name": "etl", "creationTimestamp": "2025-06-10T08:00:00Z"},
    "spec": {
        "nodeName": "gpu-0",
        "restartPolicy": "Never",
        "containers": [{"resources": {"requests": {"cpu": "500m", "nvidia.com/gpu": "1"}}}],
    },
    "status": {
        "phase": "Succeeded",
        "containerStatuses": [{"state": {"terminated": {"finishedAt": "2025-06-10T09:00:00Z"}}}],
    },
}

SAMPLES = {
    "trace.csv": Sample(
        _trace,
        """\
name,submit_s,duration_s,cpu,memory_gib,gpus,class
café,0,3600,8,32,1,performance
etl,120.5,12900,0.5,2.25,0,standard
web,1500,60,1.25,1024,2,standard
""",
    ),
    "pods.csv": Sample(
        _trace,
        """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time,scheduled_time
pod-0,12000,16384,1,460,T4|P100,LS,10000000,10004000,10000010
pod-1,500,2048,0,0,,BE,10000100,10001000,10000100
pod-2,6000,12288,2,1000,,Burstable,10000200,10002000,
""",
    ),
    "dlrm.csv": Sample(
        _trace,
        """\
role,app_name,cpu_request,gpu_request,memory_request,creation_time,scheduled_time,deletion_time
HN,app_0,12,1,120.5,,,
CN,app_1,64,0,320,100,130,9000
""",
    ),
    "pods.json": Sample(read_trace, json.dumps({"kind": "List", "items": [_POD]}, indent=2)),
    "trace.jsonl": Sample(_trace, f"{json.dumps(_JOB)}\n{json.dumps(_JOB | {'jobId': 'b'})}\n"),
    "nodes.csv": Sample(
        _inventory,
        "sn,cpu_milli,memory_mib,gpu,model\nn-0,64000,262144,2,P100\nn-1,32000,131072,0,\n",
    ),
    "nodes.json": Sample(_inventory, json.dumps({"kind": "List", "items": [_NODE]}, indent=2)),
    "inventory.yaml": Sample(
        _inventory,
        """\
nodes:
  - node_name_prefix: train
    replicas: 2
    cpu: AMD EPYC 9654
    cpu_cores: 192
    memory_gib: 1536.5
    product: NVIDIA H100 NVL
    gpu_count: 8
    gpu_max_cap_watts: 400
    labels: {zone: a}
  - node_name: web
    profile: intel-xeon-2s-rapl
""",
    ),
    "sweep.csv": Sample(
        read_sweeps,
        """\
dataset,network,batch_size,optimizer,power_limit,time_per_epoch,average_power
cifar,resnet,128,adam,250,1210.5,221.25
cifar,resnet,128,adam,200,1290.25,195.5
cifar,resnet,128,adam,150,1502.75,148.125
""",
    ),
    "prices.csv": Sample(
        lambda path: read_prices(str(path)),
        """\
time_utc,eur_per_mwh
2026-03-02T00:00:00Z,84.1
2026-03-02T01:00:00Z,-3.25
2026-03-02T02:00:00Z,1120
""",
    ),
    "carbon.csv": Sample(
        lambda path: read_carbon(str(path)),
        """\
time_utc,direct_gco2e_per_kwh,lifecycle_gco2e_per_kwh,estimated
2026-03-02T00:00:00Z,312.5,371,false
2026-03-02T01:00:00Z,298,355.5,false
""",
    ),
    "scenario.yaml": Sample(_scenario, (EXAMPLES / "scenarios/smoke.yaml").read_text()),
    "spec.yaml": Sample(
        lambda path: read_cluster_spec(path, _BUILTIN), (EXAMPLES / "cluster-spec.yaml").read_text()
    ),
    "mine.yaml": Sample(
        lambda path: ProfileLibrary(path.parent).get(path.stem).hardware,
        """\
schemaVersion: 1
name: mine
description: Two cards in place of four.
extends: nvidia-l40s-4gpu
gpus:
  count: {v: 2, src: "assumed: as ordered"}
""",
    ),
    "classes.yaml": Sample(
        lambda path: read_classes(path, ModelSettings()),
        """\
classes:
  - name: dense
    matchLabels: {pool: dense}
    model:
      baseIdleW: 90.5
      cpuPowerCurve: [{loadPct: 0, powerW: 120}, {loadPct: 100, powerW: 700}]
      gpu: {maxWattsPerGpu: 350}
""",
    ),
    "catalogue.yaml": Sample(
        read_catalogue,
        """\
catalogVersion: v1
cpuModels:
  MY_CPU:
    aliases: [My CPU 1]
    official: {tdpW: 205, baseGHz: 2.1, boostGHz: 3.7}
gpuModels:
  MY_GPU:
    official:
      maxBoardPowerW: 300
      minBoardPowerW: 100
host: {perSocketW: 60, perGpuW: 40, perGiBW: 0.25, shareOfProcessors: 0.1}
""",
    ),
    "gpus.yaml": Sample(_manifests, (EXAMPLES / "gpu-fleet.yaml").read_text()),
    "budgets.yaml": Sample(
        read_budgets,
        """\
apiVersion: joulie.io/v1alpha1
kind: PowerBudget
metadata: {name: rack-a}
spec:
  nodeSelector: {matchLabels: {zone: a}}
  limitWatts: 11500
  timeZone: Europe/Zurich
  windows:
    - {days: [Mon], start: 17:00, end: 20:30, limitWatts: 9000}
    - notBefore: 2024-01-01T17:00:00Z
      notAfter: 2024-01-02T17:00:00Z
      limitWatts: 8000
  carbonSteps:
    - {aboveGramsPerKWh: 300, limitWatts: 10000}
""",
    ),
    "guard.yaml": Sample(
        lambda path: read_config(path, "node"),
        """\
cooldownPeriod: 5m
maxTaintedNodes: 3
dryRun: true
thresholds:
  load1m: 2.5
  memory:
    full:
      avg60: 10
""",
    ),
    "kubeconfig.yaml": Sample(
        lambda path: Kubeconfig(str(path)).select(),
        """\
current-context: lab
contexts:
  - name: lab
    context: {cluster: lab, user: me}
clusters:
  - name: lab
    cluster:
      server: https://127.0.0.1:1
      insecure-skip-tls-verify: false
users:
  - name: me
    user:
      token: abc123
""",
    ),
}
