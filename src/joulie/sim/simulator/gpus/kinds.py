"""The kinds that the GPU fleets read and write."""

from joulie.api.gpu_pools import API_VERSION, GPUModel, GPUPool
from joulie.kube.dra import DRA_VERSION
from joulie.kube.resources import Resource
from joulie.sim.simulator.gpus.consumers import GpuPod
from joulie.sim.simulator.gpus.slices import WrittenSlice

MODELS = Resource(API_VERSION, "GPUModel", "gpumodels", GPUModel)
POOLS = Resource(API_VERSION, "GPUPool", "gpupools", GPUPool)
SLICES = Resource(DRA_VERSION, "ResourceSlice", "resourceslices", WrittenSlice)
GPU_PODS = Resource("v1", "Pod", "pods", GpuPod)
