"""Failures of the API server, named by what the caller should do."""

from joulie.api.errors import JoulieError


class KubeError(JoulieError):
    """The request was refused; repeating it unchanged will not help."""


class Unavailable(KubeError):
    """No usable answer: try again later. A write may or may not have happened."""


class Forbidden(KubeError):
    """The credentials are wrong or lack a permission."""


class NotFound(KubeError):
    """The object is gone, or its kind is not installed."""


class Conflict(KubeError):
    """Another writer came first: read again and decide again."""


class Expired(KubeError):
    """The resource version is too old: list again."""


class Malformed(KubeError):
    """The object does not have the shape of its kind."""


def error_for(status: int, message: str) -> KubeError:
    """Make the error that an HTTP status stands for."""
    if status == 429 or status >= 500:
        return Unavailable(message)
    kinds = {401: Forbidden, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Expired}
    return kinds.get(status, KubeError)(message)
