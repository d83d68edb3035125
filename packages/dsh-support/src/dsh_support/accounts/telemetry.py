"""Events as OpenTelemetry spans and histograms. Imported only once the program has imported it."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from opentelemetry import context, metrics, trace

from .entries import ATTRIBUTION
from .events import Event

# Those for seconds and tokens are the GenAI conventions'.
_BUCKETS: dict[str, list[float]] = {
    "s": [0.01 * 2**step for step in range(14)],
    "{token}": [4**step for step in range(14)],
    "{USD}": [10.0**step for step in range(-6, 2)],
    "{point}": list(range(10, 101, 10)),
    "{attempt}": list(range(1, 10)),
    "1": [0, 1],
}
# An API too old to take buckets fails here, and not in the middle of a call.
metrics.NoOpMeter("dsh").create_histogram("dsh", explicit_bucket_boundaries_advisory=[1])

_tracer = cache(trace.get_tracer)


@cache
def _histogram(package: str, name: str, unit: str) -> metrics.Histogram:
    meter = metrics.get_meter(package)
    return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=_BUCKETS[unit])


class Span:
    """The current span, until `end` or `abandon`."""

    def __init__(self, package: str, name: str, attributes: Mapping[str, Any]) -> None:
        self._package = package
        is_request = "gen_ai.operation.name" in attributes
        kind = trace.SpanKind.CLIENT if is_request else trace.SpanKind.INTERNAL
        self._span = _tracer(package).start_span(name, kind=kind, attributes=_known(attributes))
        self._token = context.attach(trace.set_span_in_context(self._span))

    @staticmethod
    def has_provider() -> bool:
        """Many libraries import the API, whose own providers discard everything."""
        return not (
            type(trace.get_tracer_provider()).__module__.startswith(trace.__name__)
            and type(metrics.get_meter_provider()).__module__.startswith(metrics.__name__)
        )

    def end(self, event: Event, fields: Mapping[str, Any]) -> None:
        labels = _known(event.labels)
        for each in event.measures:
            if each.value is not None:
                histogram = _histogram(self._package, each.name, each.unit)
                histogram.record(each.value, labels | _known(each.labels))
        if self._span.is_recording():
            own = self._package.replace("_", ".")
            named = {
                f"{'dsh' if name.startswith(ATTRIBUTION) else own}.{name}": value
                for name, value in fields.items()
            }
            # The SDK keeps the last 128, which many keys of attribution must not crowd out.
            ordered = dict(sorted(named.items(), key=lambda pair: pair[0].startswith(own)))
            self._span.set_attributes(ordered | labels | _known(event.attributes))
        self._finish(event.error)

    def abandon(self) -> None:
        self._finish("cancelled")

    def _finish(self, error: str | None) -> None:
        context.detach(self._token)
        if error is not None:
            self._span.set_attribute("error.type", error)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
