"""The Kubernetes API on plain dicts: calls, and caches that watches keep current."""

from pd_api.kube import resources
from pd_api.kube.client import API_FAILURES, ApiError, Kube, Listing
from pd_api.kube.mirror import Mirror
from pd_api.kube.resources import Body, Resource
from pd_api.kube.store import Store

__all__ = [
    "API_FAILURES",
    "ApiError",
    "Body",
    "Kube",
    "Listing",
    "Mirror",
    "Resource",
    "Store",
    "resources",
]
