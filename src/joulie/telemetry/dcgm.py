"""The series of dcgm-exporter, and the labels by which they name the pod that holds a GPU."""

from typing import NamedTuple

UTILIZATION = "DCGM_FI_DEV_GPU_UTIL"  # in percent
POWER = "DCGM_FI_DEV_POWER_USAGE"


class HolderLabels(NamedTuple):
    """One spelling of the two labels, and the matchers that rule out the spellings before it."""

    namespace: str
    pod: str
    only_if: tuple[str, ...] = ()


# As Prometheus renames them without `honorLabels`, as dcgm-exporter once had them, and as it has
# them now. Beside either of the first two, `namespace` and `pod` are the exporter's own.
HOLDER_LABELS = (
    HolderLabels("exported_namespace", "exported_pod"),
    HolderLabels("pod_namespace", "pod_name", ('exported_pod=""',)),
    HolderLabels("namespace", "pod", ('exported_pod=""', 'pod_name=""')),
)
