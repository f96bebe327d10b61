import pytest

from joulie.sim.scenario.plan import read_plan
from joulie.sim.world.inputs.trace import read_trace
from joulie.sim.world.jobs import WorkProfile
from tests.support.files import counts, write

PLAIN = "submit_s,duration_s,cpu,memory_gib,gpus,class"
FULL = f"""\
{PLAIN},Kind,Owner,Namespace,Node,GPU model,Utilisation,Gang,start_within_s
0,60,2,1,0,,Service,web,shop,n1,,0.25,,
0,60,2,1,1,,job,train,,<none>,A100 | h100,35%,run-1,600
"""


def test_the_optional_columns_describe_the_pod(tmp_path):
    trace = read_trace(write(tmp_path, FULL))
    web, train = trace.jobs
    assert (web.service, web.owner, web.node, web.gang) == (True, "shop/web", "n1", "")
    assert (train.service, train.owner, train.node, train.gang) == (False, "train", "", "run-1")
    assert web.profile == WorkProfile(cpu_utilization=0.25)
    assert train.profile == WorkProfile(gpu_utilization=0.35)
    assert (train.gpu_models, trace.notes) == ({"A100", "h100"}, ())


def test_a_run_in_wall_time_leaves_the_optional_columns_out(tmp_path):
    bare = read_trace(write(tmp_path, f"{PLAIN}\n0,60,2,1,0,\n0,60,2,1,1,\n"))
    full = read_trace(write(tmp_path, FULL), wall_time=True)
    assert [(job, job.pod) for job in full.jobs] == [(job, job.pod) for job in bare.jobs]
    assert "Only replay uses the column gpu_model" in map(str, full.notes)


def test_a_scenario_in_wall_time_leaves_them_out_too(tmp_path):
    write(tmp_path, FULL, "jobs.csv")
    scenario = """\
schemaVersion: 1
name: lab
duration: 5m
cluster: {nodes: [{node_name: a, profile: nvidia-l40s-4gpu}]}
workload: {trace: jobs.csv}
"""
    jobs = read_plan(write(tmp_path, scenario, "lab.yaml")).jobs
    assert [(job.service, job.gang, job.pod.affinity) for job in jobs] == [(False, "", None)] * 2


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("kind", "training"),
        ("utilization", "35"),
        ("utilisation", "high"),
        ("utilisation", "-0.1"),
        ("utilisation", "120%"),
        ("gpu_model", "A100"),
        ("gang", "true"),
        ("node", "n1"),
        ("signal", "progress"),
    ],
)
def test_a_value_that_means_nothing_is_noted_and_changes_nothing(tmp_path, column, value):
    bare = read_trace(write(tmp_path, f"{PLAIN}\n5,60,2,1,0,\n"))
    trace = read_trace(write(tmp_path, f"{PLAIN},{column}\n5,60,2,1,0,,{value}\n"))
    assert (trace.jobs, counts(trace.notes)) == (bare.jobs, {"valuesIgnored": 1})
    assert column in str(trace.notes[0])


def test_a_gpu_pod_may_export_the_signal_of_its_kind(tmp_path):
    cells = ("job,Progress", "service,latency", ",yes", ",no", "service,progress", "job,SIGKILL")
    text = f"{PLAIN},kind,signal\n" + "".join(f"0,5,1,1,1,,{c}\n" for c in cells)
    trace = read_trace(write(tmp_path, text))
    assert [job.signal is not None for job in trace.jobs] == [True] * 3 + [False] * 3
    assert counts(trace.notes) == {"valuesIgnored": 2}


def test_a_gang_is_named_within_its_namespace_or_by_its_owner(tmp_path):
    cells = ("a,,g", "b,,g", "a,a/train,TRUE", "a,train,no")
    text = f"{PLAIN},namespace,owner,gang\n" + "".join(f"0,5,1,1,0,,{c}\n" for c in cells)
    assert [job.gang for job in read_trace(write(tmp_path, text)).jobs] == [
        "a/g",
        "b/g",
        "a/train",
        "",
    ]


def test_time_0_of_clock_times_is_the_first_job(tmp_path):
    text = f"{PLAIN},node\n1700000000,5,1,1,0,,n1\n1700000060,5,1,1,0,,n2\n"
    assert [job.node for job in read_trace(write(tmp_path, text)).jobs] == ["n1", ""]
