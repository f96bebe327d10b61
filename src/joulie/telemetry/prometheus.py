"""Queries to Prometheus, and what of an answer can be used."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, TypeVar, get_args

import aiohttp
import msgspec

from joulie.api.core import Model
from joulie.api.errors import InputError
from joulie.api.text import quoted
from joulie.api.units import Seconds
from joulie.config.settings import boolean, http_url, interval, one_of, optional, setting
from joulie.service.trust import client_context
from joulie.telemetry.fetch import MAX_BODY_BYTES, FetchError, TooExpensive, fetch
from joulie.telemetry.pairs import parse_headers
from joulie.telemetry.promql import Dialect, Query, Translation

T = TypeVar("T")
Result: TypeAlias = Literal["success", "partial", "no_data", "error"]
Attributes: TypeAlias = Literal["auto", "labels", "target_info"]

_TIMEOUT: Seconds = 10.0
_SHORTEST_WINDOW: Seconds = 10.0
_HISTORY_TIMEOUT: Seconds = 130.0  # a little over Prometheus' own
_HISTORY_BYTES = 32 * 2**20
_REFUSALS = (413, 422, 503, 504)  # too many samples or series, or out of time
# Remarks on the query itself, which Thanos and some versions of Prometheus put among the warnings.
_ANNOTATION = re.compile(r"PromQL (info|warning)|\d+ more (info )?annotations omitted")
_evaluated_at: ContextVar[int | None] = ContextVar("evaluated_at", default=None)


@contextmanager
def as_of(moment: int) -> Iterator[None]:
    """Have this task's queries of the present evaluated at a past Unix time, within the block."""
    token = _evaluated_at.set(moment)
    try:
        yield
    finally:
        _evaluated_at.reset(token)


def _instant(query: str) -> dict[str, str]:
    moment = _evaluated_at.get()
    return {"query": query} if moment is None else {"query": query, "time": str(moment)}


def _window(text: str) -> int:
    seconds = interval(text)
    if seconds < _SHORTEST_WINDOW or not seconds.is_integer():
        raise ValueError(f"{text} must be whole seconds, and at least 10s")
    return int(seconds)


@dataclass(frozen=True)
class PrometheusSettings:
    """Where Prometheus is, and how it spells OpenTelemetry's names."""

    address: str | None = setting(
        "PROMETHEUS_ADDRESS",
        "",
        optional(http_url),
        "Base URL, for node power, the facility, and the pods' signals and use of CPUs and GPUs.",
    )
    token_file: Path | None = setting(
        "PROMETHEUS_BEARER_TOKEN_FILE",
        "",
        optional(Path),
        "File with a bearer token. It is read for each query, so it may be rotated.",
    )
    ca_file: Path | None = setting(
        "PROMETHEUS_CA_FILE", "", optional(Path), "PEM file of a CA to trust, beside the system's."
    )
    headers: Mapping[str, str] = setting(
        "PROMETHEUS_HEADERS",
        "",
        parse_headers,
        "Request headers, like `X-Scope-OrgID=tenant,key=value`. Write a comma in one as `%2C`.",
        fatal=True,
    )
    use_partial_answers: bool = setting(
        "PROMETHEUS_USE_PARTIAL_ANSWERS",
        "false",
        boolean,
        "Use the values of an answer that the server marks as partial, though they may be too low.",
    )
    translation: Translation = setting(
        "PROMETHEUS_NAME_TRANSLATION",
        "UnderscoreEscapingWithSuffixes",
        one_of(*get_args(Translation)),
        "Prometheus' own `otlp.translation_strategy`.",
        fatal=True,
    )
    resource_attributes: Attributes = setting(
        "PROMETHEUS_RESOURCE_ATTRIBUTES",
        "auto",
        one_of(*get_args(Attributes)),
        "Where the `otel` preset finds a series' node: `labels`, `target_info` or `auto`.",
        fatal=True,
    )
    window_seconds: int = setting(
        "PROMETHEUS_RATE_WINDOW",
        "5m",
        _window,
        "Window of `rate()`, and the longest gap between two energy readings over `http`.",
    )

    @property
    def dialect(self) -> Dialect:
        """The spelling and the rate window with which to write queries."""
        return Dialect(self.translation, self.window_seconds)


class SeriesSample(NamedTuple):
    """One series of a query's result: its labels and its value."""

    labels: Mapping[str, str]
    value: float


class InstantVector(NamedTuple):
    """The series of a query's result, and when they held by Prometheus' own clock."""

    series: list[SeriesSample]
    evaluated_at: float  # NaN without any series


class Warnings(NamedTuple):
    """What a server said about its answer, and whether that means that data may be missing."""

    text: str
    partial: bool


@dataclass(frozen=True)
class QueryResult:
    """The usable values of one query, and what was wrong with the rest.

    `values` is by the query's key label; a single value is under the empty key.
    """

    result: Result
    values: Mapping[str, float] = field(default_factory=dict)
    remark: str = ""  # the error, or Prometheus' warnings
    unkeyed: bool = False  # a series lacked the key label
    not_finite: bool = False  # a series was NaN or infinite


class _Response(Model, frozen=True, kw_only=True):
    """The fields by which any response says that it may be incomplete."""

    warnings: tuple[str, ...] | None = None  # as from Thanos, when a store does not answer
    is_partial: bool = False  # VictoriaMetrics

    @property
    def partial(self) -> bool:
        """Whether some of the stored data may be missing from the answer."""
        return self.is_partial or not all(map(_ANNOTATION.search, self.warnings or ()))


class _VectorSample(Model, frozen=True):
    """One element of an instant vector, as Prometheus writes it."""

    value: tuple[float, str] = (0, "NaN")  # absent from a native histogram
    metric: dict[str, str] = msgspec.field(default_factory=dict)


class _QueryData(Model, frozen=True):
    """The `data` of a response, whose result is decoded once its type is known."""

    result_type: str
    result: msgspec.Raw


class _QueryResponse(_Response, frozen=True):
    """The body of a response from `/api/v1/query`."""

    data: _QueryData


class PastSeries(Model, frozen=True):
    """One series of the past: `value` answers an instant query, and `values` a range query."""

    metric: dict[str, str] = msgspec.field(default_factory=dict)
    value: tuple[float, float] = (0, math.nan)
    values: tuple[tuple[float, float], ...] = ()


class _PastData(Model, frozen=True):
    """The `data` of a response that holds a vector or a matrix."""

    result: list[PastSeries] | None = None


class _PastResponse(_Response, frozen=True):
    """The body of a response to a query of the past."""

    data: _PastData


class _LabelValues(_Response, frozen=True):
    """The body of a response from `/api/v1/label/NAME/values`."""

    status: str
    data: list[str] | None = None


class Prometheus:
    """A client for queries of the present and of the past."""

    def __init__(
        self, session: aiohttp.ClientSession, address: str, settings: PrometheusSettings
    ) -> None:
        self._session = session
        self._api = address.rstrip("/") + "/api/v1"
        self._token_file = settings.token_file
        self._fixed_headers = {name.title(): value for name, value in settings.headers.items()}
        self._use_partial_answers = settings.use_partial_answers
        self._tls = client_context()
        if settings.ca_file:
            try:
                self._tls.load_verify_locations(settings.ca_file)
            except OSError as exc:
                raise InputError(
                    f"PROMETHEUS_CA_FILE: {settings.ca_file}: {exc.strerror}; name a PEM file"
                ) from exc

    async def query(self, query: Query) -> QueryResult:
        """Run a query and sort its values by key. A failure is an `error` answer, not raised."""
        try:
            samples, warnings = await self.samples(query.text)
        except FetchError as exc:
            return QueryResult("error", remark=str(exc))
        return _by_key(samples, query.key, warnings)

    async def samples(self, query: str) -> tuple[list[SeriesSample], Warnings]:
        """Run a query, and return its series and Prometheus' warnings. Raises `FetchError`.

        By default a partial answer has no series, since any sum or rate in it may be too low.
        """
        body = await fetch(
            self._session,
            "GET",
            f"{self._api}/query",
            _TIMEOUT,
            params=_instant(query),
            headers=self._headers(),
            ssl=self._tls,
        )
        try:
            response = msgspec.json.decode(body, type=_QueryResponse)
            samples = _samples(response.data)
        except (msgspec.DecodeError, ValueError, RecursionError) as exc:
            raise FetchError(f"not an answer to an instant query: {exc}") from exc
        text = "; ".join(response.warnings or ())
        if response.partial and not self._use_partial_answers:
            samples = []
            text = f"{text or 'data is missing'}; mend that, or set PROMETHEUS_USE_PARTIAL_ANSWERS"
        return samples, Warnings(text, response.partial)

    async def vector(
        self, query: str, timeout: Seconds, max_bytes: int = MAX_BODY_BYTES
    ) -> InstantVector:
        """Run a query of the present that may be long, and that Prometheus gives up when we do.

        Raises `TooExpensive` where a smaller query may succeed, and otherwise `FetchError`.
        """
        form = _instant(query) | {"timeout": f"{timeout:g}"}
        response = await self._read("POST", "query", _QueryResponse, timeout, max_bytes, data=form)
        if response.partial and not self._use_partial_answers:
            raise FetchError("data is missing; mend that, or set PROMETHEUS_USE_PARTIAL_ANSWERS")
        try:
            found = msgspec.json.decode(response.data.result, type=list[_VectorSample])
            series = [SeriesSample(each.metric, float(each.value[1])) for each in found]
        except (msgspec.DecodeError, ValueError, RecursionError) as exc:
            raise FetchError(f"not an answer to an instant query: {exc}") from exc
        return InstantVector(series, max((each.value[0] for each in found), default=math.nan))

    async def past(self, query: str, when: int | range) -> tuple[list[PastSeries], bool]:
        """Run a query at one Unix time or at a range of them. Also tells if it is partial.

        Raises `TooExpensive` where a smaller query may succeed, and otherwise `FetchError`.
        """
        if isinstance(when, range):
            path, times = "query_range", {"start": when[0], "end": when[-1], "step": when.step}
        else:
            path, times = "query", {"time": when}
        response = await self._read("POST", path, _PastResponse, data={"query": query, **times})
        return response.data.result or [], response.partial

    async def label_values(
        self, label: str, selector: str, start: int, end: int
    ) -> tuple[list[str], bool]:
        """List a label's values among a selector's series, and tell if the list is partial.

        Raises `FetchError`.
        """
        params = {"match[]": selector, "start": start, "end": end}
        response = await self._read("GET", f"label/{label}/values", _LabelValues, params=params)
        return response.data or [], response.partial

    async def _read(
        self,
        method: str,
        path: str,
        model: type[T],
        timeout: Seconds = _HISTORY_TIMEOUT,
        max_bytes: int = _HISTORY_BYTES,
        **request: object,
    ) -> T:
        request |= {"headers": self._headers(), "ssl": self._tls}
        try:
            body = await fetch(
                self._session, method, f"{self._api}/{path}", timeout, max_bytes, **request
            )
        except FetchError as exc:
            if exc.status in _REFUSALS:
                raise TooExpensive(str(exc), exc.status) from exc
            raise
        try:
            return msgspec.json.decode(body, type=model, strict=False)  # numbers come as text
        except (msgspec.DecodeError, ValueError, RecursionError) as exc:
            raise FetchError(f"not an answer of Prometheus' API: {exc}") from exc

    def _headers(self) -> dict[str, str]:
        if self._token_file is None:
            return self._fixed_headers
        try:
            token = self._token_file.read_text("utf-8-sig", errors="replace").strip()
        except OSError as exc:
            raise FetchError(f"PROMETHEUS_BEARER_TOKEN_FILE: {exc}") from exc
        return self._fixed_headers | {"Authorization": f"Bearer {token}"}


def _samples(data: _QueryData) -> list[SeriesSample]:
    if data.result_type == "scalar":
        return [
            SeriesSample({}, float(msgspec.json.decode(data.result, type=tuple[float, str])[1]))
        ]
    if data.result_type != "vector":
        raise ValueError(f"it is a {quoted(data.result_type)}; wrap a range in rate() or the like")
    vector = msgspec.json.decode(data.result, type=list[_VectorSample])
    return [SeriesSample(series.metric, float(series.value[1])) for series in vector]


def _by_key(samples: Sequence[SeriesSample], key: str, warnings: Warnings) -> QueryResult:
    keyed = [s for s in samples if s.labels.get(key)] if key else samples
    values = {sample.labels.get(key, ""): sample.value for sample in keyed}
    if len(values) < len(keyed):
        ambiguity = f"several series have the same {key}" if key else "there are several series"
        return QueryResult("error", remark=f"{ambiguity}; aggregate them in the query")
    usable = {name: value for name, value in values.items() if math.isfinite(value)}
    unkeyed = len(keyed) < len(samples)
    remark = warnings.text or (f"a series has no label {key}" if unkeyed else "")
    result: Result = "success" if usable else "no_data"
    if warnings.partial or 0 < len(usable) < len(samples):
        result = "partial"
    not_finite = len(usable) < len(values)
    return QueryResult(result, usable, remark, unkeyed, not_finite)
