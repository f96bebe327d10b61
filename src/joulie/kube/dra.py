"""The kinds of Dynamic Resource Allocation, kept apart so that the agent does not load them."""

from joulie.api.resource_claims import DeviceClass, ResourceClaim, ResourceSlice
from joulie.kube.resources import Resource

DRA_VERSION = "resource.k8s.io/v1"
RESOURCE_CLAIMS = Resource(DRA_VERSION, "ResourceClaim", "resourceclaims", ResourceClaim)
RESOURCE_SLICES = Resource(DRA_VERSION, "ResourceSlice", "resourceslices", ResourceSlice)
DEVICE_CLASSES = Resource(DRA_VERSION, "DeviceClass", "deviceclasses", DeviceClass)
