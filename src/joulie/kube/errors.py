"""Failures of the API server, named by what the caller should do."""

from joulie.api.errors import JoulieError
from joulie.api.units import Seconds

_LONGEST_RETRY_AFTER: Seconds = 60.0  # so that one answer cannot silence a service for good
APPLY_CRDS = (
    "Helm never upgrades CRDs, so apply them: helm show crds CHART | "
    "kubectl apply --server-side --force-conflicts --filename -"
)


class KubeError(JoulieError):
    """The request was refused; repeating it unchanged will not help."""

    retry_after: Seconds = 0.0  # the least pause that the server asked for


class Unavailable(KubeError):
    """No usable answer: try again later. A write may or may not have happened."""


class Throttled(Unavailable):
    """The server is too busy, and has not carried out the request."""


class Forbidden(KubeError):
    """The credentials are wrong or lack a permission."""


class NotFound(KubeError):
    """The object is gone, or its kind is not installed."""


class Conflict(KubeError):
    """Another writer came first: read again and decide again."""


class Expired(KubeError):
    """The resource version is too old, or newer than any that the server has: list again."""


class Malformed(KubeError):
    """The object does not have the shape of its kind."""


_KINDS = {
    401: Forbidden,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Expired,
    429: Throttled,
}


def error_for(status: int, message: str, retry_after: Seconds = 0.0) -> KubeError:
    """Make the error that an HTTP status stands for."""
    if status == 504 and "Too large resource version" in message:
        return Expired(message)
    error = _KINDS.get(status, Unavailable if status >= 500 else KubeError)(message)
    error.retry_after = min(retry_after, _LONGEST_RETRY_AFTER)
    return error
