"""Log lines, Prometheus metrics and OpenTelemetry spans.

They contain only names from the policy, route patterns, ids and statuses.
"""

import time
from collections.abc import Iterator
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily
from starlette.requests import Request

from handrail.errors import build_missing_extra_error
from handrail.gate import count_items
from handrail.ledger import locks
from handrail.ledger.db.database import Ledger
from handrail.ledger.stores import outbox, usage
from handrail.ledger.stores.calls import CallRecord
from handrail.server.logs import log_event

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_OPEN_KINDS = ("pending", "approved", "running", "unknown", "escalation", "alert")


class Telemetry:
    """One replica's metrics, with gauges read from `ledger`. Exports spans if `with_spans`."""

    def __init__(self, ledger: Ledger, with_spans: bool) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        self._requests = prometheus.Histogram(
            "handrail_http_request_seconds",
            "HTTP requests.",
            ["method", "route", "status"],
            registry=registry,
        )
        self._calls = prometheus.Counter(
            "handrail_calls",
            "Calls that were held or ended. Each is counted by one replica.",
            ["action", "status"],
            registry=registry,
        )
        self._jobs = prometheus.Counter(
            "handrail_jobs", "Attempts at background work.", ["kind", "outcome"], registry=registry
        )
        registry.register(_LedgerGauges(ledger))
        prometheus.ProcessCollector(registry=registry)
        self._spans = _SpanExporter() if with_spans else None

    def record_request(
        self, request: Request, status: int, seconds: float, token_id: str | None
    ) -> None:
        """Record that `request`, sent with `token_id`, ended with `status` after `seconds`."""
        method = request.method if request.method in _METHODS else "other"
        route, ms = getattr(request.scope.get("route"), "path", "(none)"), round(seconds * 1e3)
        self._requests.labels(method, route, status).observe(seconds)
        log_event("request", method=method, route=route, status=status, ms=ms, token=token_id)
        if self._spans:
            now, parent = time.time(), request.headers.get("traceparent", "")
            attributes = {
                "http.request.method": method,
                "http.route": route,
                "http.response.status_code": status,
            }
            self._spans.add_span(f"{method} {route}", now - seconds, now, attributes, parent)

    def record_call(self, record: CallRecord, status: str) -> None:
        """Record that the call `record` has reached `status`."""
        action = record.action if record.is_declared else "(undeclared)"
        self._calls.labels(action, status).inc()
        log_event("call", call=record.id, action=action, status=status)
        if self._spans and record.settled_at and status == record.status:
            attributes = {"handrail.call": record.id, "handrail.status": status}
            name = f"call {action}"
            self._spans.add_span(name, record.created_at, record.settled_at, attributes, None)

    def record_job(self, kind: str, outcome: str) -> None:
        """Count an attempt at a job of `kind` that ended with `outcome`."""
        self._jobs.labels(kind, outcome).inc()

    def render_metrics(self) -> bytes:
        """Return the metrics in the Prometheus text format."""
        return prometheus.generate_latest(self._registry)

    def close(self) -> None:
        """Flush the pending spans."""
        if self._spans:
            self._spans.close()


class _LedgerGauges:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts = count_items(self._ledger, max_count=None)
        gauge = GaugeMetricFamily("handrail_open", "Open calls and cases.", labels=["kind"])
        for kind in _OPEN_KINDS:
            gauge.add_metric([kind], counts[kind])
        with self._ledger.read() as transaction:
            job_count = sum(outbox.count_jobs(transaction).values())
            freeze_count = len(locks.list_freezes(transaction))
            cost_usd = float(usage.load_daily_cost(transaction, transaction.now))
        yield gauge
        yield GaugeMetricFamily("handrail_outbox", "Jobs that are not done.", job_count)
        yield GaugeMetricFamily("handrail_freezes", "Active freezes.", freeze_count)
        yield GaugeMetricFamily("handrail_cost_usd_today", "Spent on models.", cost_usd)


class _SpanExporter:
    """Exports spans over OTLP, as configured by the standard OTEL_* variables."""

    def __init__(self) -> None:
        try:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import OTELResourceDetector, Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
        except ModuleNotFoundError:
            raise build_missing_extra_error("otel", "--otel") from None
        default_resource = Resource.create({"service.name": "handrail"})
        resource = default_resource.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("handrail")

    def add_span(
        self, name: str, start: float, end: float, attributes: dict[str, Any], parent: str | None
    ) -> None:
        from opentelemetry.propagate import extract
        from opentelemetry.trace import SpanKind

        kind = SpanKind.INTERNAL if parent is None else SpanKind.SERVER
        context = extract({"traceparent": parent or ""})
        span = self._tracer.start_span(name, context, kind, attributes, start_time=int(start * 1e9))
        span.end(int(end * 1e9))

    def close(self) -> None:
        self._provider.shutdown()
