"""In processes of their own, since OpenTelemetry's providers can be set only once."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.manual import ROOT

from .vendor import prompt

SETUP = """
import json, logging
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

spans, meters, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
metrics.set_meter_provider(MeterProvider([meters]))
"""
PRINT = """
ended = [json.loads(span.to_json()) for span in spans.get_finished_spans()]
print(json.dumps([ended, json.loads(meters.get_metrics_data().to_json())]))
"""


def observe(program):
    command = [sys.executable, "-c", SETUP + program + PRINT]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    spans, measured = json.loads(done.stdout)
    scopes = measured["resource_metrics"][0]["scope_metrics"]
    points = {m["name"]: m["data"]["data_points"] for scope in scopes for m in scope["metrics"]}
    return spans, points, done.stdout


def test_each_event_is_a_span_with_metrics_and_no_content(vendor):
    spans, points, printed = observe(f"""
from tests.accounts.shop import Shop

trace.set_tracer_provider(provider)
with trace.get_tracer("app").start_as_current_span("turn"):
    with Shop() as shop:
        shop.answer({prompt("acme", 1, [40, 90], 1)!r}, {{"customer": "acme"}})
    with Shop(background=True) as shop:
        shop.answer({prompt("acme", 2, [90])!r}, {{"customer": "acme"}})
""")
    *ours, _turn = spans
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    assert Counter((span["name"], names[span["parent_id"]]) for span in ours) == {
        ("judge judge", "turn"): 3,
        ("judge judge", "policy"): 2,
        ("policy", "turn"): 3,
        ("review", "turn"): 3,
    }
    assert {span["attributes"]["dsh.attribution.customer"] for span in ours} == {"acme"}
    for metric, works in {
        "dsh.judgment.cost": ["ask"],
        "dsh.reviewer.cost": ["review", "rewrite"],
        "dsh.policy.wasted.cost": ["waste"],
    }.items():
        billed = sum(vendor.billed("acme", work)[3] for work in works)
        assert sum(point["sum"] for point in points[metric]) == pytest.approx(billed)
    for content in ("Order", "parcel", "can't help", "civil", "units", "sk-test"):
        assert content not in printed


def test_distinct_attributions_make_no_new_series(vendor):
    _, points, printed = observe("""
import dsh_policy, dsh_reviewer
from dsh_judgment import Client, noul
from dsh_judgment.testing import FakeServer
from tests.reviewer.scripted import scoring

reviewer = dsh_reviewer.Reviewer(scoring(90))
with FakeServer() as server:
    judge = Client.preset("llama-cpp", base_url=server.url("system-one"))
    for number in range(300):
        with dsh_policy.attributed({"customer": f"customer-{number}", f"key-{number}": "x"}):
            judge.ask("Hello", {"q": noul("Is it civil?")})
            reviewer.run(lambda _: "".join(dsh_policy.guard(lambda: ["Hello."])), "Hi")
""")
    for name in ("gen_ai.client.operation.duration", "dsh.reviewer.score", "dsh.policy.held"):
        assert [point["count"] for point in points[name]] == [300]
    assert "customer-" not in printed
