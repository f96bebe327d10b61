"""The kinds that the GPU fleets read and write."""

from joulie.api.gpu_pools import API_VERSION, GPUModel, GPUPool
from joulie.api.resource_claims import ResourceClaim
from joulie.kube.resources import Resource
from joulie.sim.simulator.gpus.consumers import GpuPod
from joulie.sim.simulator.gpus.slices import WrittenSlice

_DRA = "resource.k8s.io/v1"

MODELS = Resource(API_VERSION, "GPUModel", "gpumodels", GPUModel)
POOLS = Resource(API_VERSION, "GPUPool", "gpupools", GPUPool)
SLICES = Resource(_DRA, "ResourceSlice", "resourceslices", WrittenSlice)
CLAIMS = Resource(_DRA, "ResourceClaim", "resourceclaims", ResourceClaim)
GPU_PODS = Resource("v1", "Pod", "pods", GpuPod)
