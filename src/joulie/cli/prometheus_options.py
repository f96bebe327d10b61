"""The options by which a command is given a Prometheus to read."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.config.settings import http_url, load
from joulie.telemetry.pairs import parse_headers
from joulie.telemetry.prometheus import PrometheusSettings

# What follows the base URL when the address is copied from a browser or from a client's settings.
_PAGE = re.compile(r"(/graph|/query|/targets|/api/v1(/query(_range)?)?)?/*$")


def read_prometheus_options(
    url: str, labels: Iterable[str] | None, headers: Iterable[str] | None
) -> tuple[str, PrometheusSettings, dict[str, str]]:
    """The base URL, the environment's settings with those headers, and the labels to select by."""
    selected = dict(map(_label, labels or ()))
    settings = load(PrometheusSettings, os.environ)
    settings = replace(settings, headers={**settings.headers, **_headers(headers or ())})
    return _base_url(url), settings, selected


def _base_url(text: str) -> str:
    try:
        parts = urlsplit(http_url(text.strip()))
    except ValueError:
        raise InputError("--prometheus: not a URL; write it like http://localhost:9090") from None
    return parts._replace(path=_PAGE.sub("", parts.path, 1), query="", fragment="").geturl()


def _headers(options: Iterable[str]) -> Mapping[str, str]:
    try:
        return parse_headers(",".join(option.replace(",", "%2C") for option in options))
    except ValueError:  # not cited, since it may hold a token
        raise InputError("--prometheus-header: write it like X-Scope-OrgID=tenant") from None


def _label(text: str) -> tuple[str, str]:
    match = re.fullmatch(r'\s*([A-Za-z_]\w*)\s*=\s*("?)([^~].*?)\2\s*', text, re.ASCII)
    if not match or not text.isprintable():
        raise InputError(
            f"--prometheus-label: {quoted(text)} is not NAME=VALUE; write it like cluster=prod"
        )
    return match[1], match[3]
