import json
import subprocess
import sys

from tests.judgment.samples import TICKET, reply, settings

# OpenTelemetry's providers can be set only once in a process.
PROGRAM = """
import json
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from dsh_judgment import Client, noul

spans, meters, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([meters]))
judge = Client({config})
with trace.get_tracer("app").start_as_current_span("turn"):
    judge.ask({state!r}, {{"q": noul("A private prompt")}})
    judge.health()
print(json.dumps([
    [json.loads(span.to_json()) for span in spans.get_finished_spans()],
    json.loads(meters.get_metrics_data().to_json()),
]))
"""


def test_spans_and_metrics_follow_the_conventions_and_hold_no_content(serve):
    body = reply(id="req_9", answers={"q": {"type": "noul", "noul": 0.5}})
    server = serve(lambda exchange: exchange.reply(body))
    program = PROGRAM.format(config=settings(server.url), state=TICKET)
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    (asked, failed, turn), measured = json.loads(printed)

    assert (asked["name"], asked["kind"]) == ("judge jev-1.13.0", "SpanKind.CLIENT")
    assert asked["parent_id"] == failed["parent_id"] == turn["context"]["span_id"]
    expected = {
        "gen_ai.operation.name": "judge",
        "gen_ai.provider.name": "typesafe",
        "gen_ai.request.model": "jev-1.13.0",
        "gen_ai.response.id": "req_9",
        "gen_ai.usage.input_tokens": 400,
        "server.port": server.server_port,
    }
    assert expected.items() <= asked["attributes"].items()
    assert failed["status"]["status_code"] == "ERROR"
    assert failed["attributes"]["error.type"] == "invalid-response"
    scopes = measured["resource_metrics"][0]["scope_metrics"]
    points = {m["name"]: m["data"]["data_points"] for scope in scopes for m in scope["metrics"]}
    assert sum(point["sum"] for point in points["gen_ai.client.token.usage"]) == 900
    assert sum(point["count"] for point in points["gen_ai.client.operation.duration"]) == 2
    assert TICKET not in printed
    assert "private prompt" not in printed
