"""`dsh-judgment calibrate` against a loopback judge that answers what each row's state says."""

import json
import random
import re
import signal
import sys
import threading
from pathlib import Path
from statistics import fmean

import pytest
from click.testing import CliRunner
from scipy.special import expit
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from dsh_judgment import Client, Escalating, Thresholds, choice, noul, score
from dsh_judgment._cli import main
from dsh_judgment.testing import FakeJudge
from tests.manual import blocks

OPTIONS = ["a", "b", "c"]
NOUL, CHOICE, SCORE = noul("So?"), choice("Which?", OPTIONS), score("How?", ["low", "mid", "top"])


def obey(exchange):
    """The state holds the probabilities. The model `contrary` reverses them."""
    request = exchange.json
    [(name, question)] = request["questions"].items()
    told = request["state"]["p"] if isinstance(request["state"], dict) else 0.75
    if request["model"] == "contrary":
        told = 1 - told
    if question["type"] == "noul":
        answer = {"noul": told}
    else:
        ids = list(question["criteria"])
        told = told if isinstance(told, list) else [1] + [0] * (len(ids) - 1)
        if question["type"] == "choice":
            answer = {"choice": ids[told.index(max(told))]}
        else:
            ids, answer = range(len(ids)), {"score": sum(i * p for i, p in enumerate(told))}
        answer["probabilities"] = dict(zip(map(str, ids), told, strict=True))
    answers = {name: {"type": question["type"], **answer}}
    exchange.reply({"model": request["model"], "answers": answers, "usage": {"input_tokens": 1000}})


def row(p, label, question=NOUL, **more):
    return {"state": {"p": p}, "question": question, "label": label, **more}


@pytest.fixture
def calibrate(serve, home):
    def run(rows, *arguments, handler=obey, settings=""):
        run.vendor = run.vendor or serve(handler)
        tables = [
            f'[connections.{name}]\nprotocol = "system-one"\nbaseUrl = "{run.vendor.url}"\n'
            f'model = "{name}"\nprice = {{ inputPerMillionUsd = 1 }}\n'
            for name in ("contrary", "main")
        ]
        (home / "judgment.toml").write_text(
            f'defaultConnection="main"\n{"".join(tables)}{settings}'
        )
        text = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
        Path("rows.jsonl").write_text(text)
        return CliRunner().invoke(main, ["calibrate", "rows.jsonl", *arguments])

    run.vendor = None
    return run


def report(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def assert_share(share, hits, rows):
    exact = binomtest(hits, rows).proportion_ci(method="exact")
    expected = {"value": hits / rows, "low": exact.low, "high": exact.high}
    assert share == pytest.approx({**expected, "hits": hits, "rows": rows}, abs=1e-9)


def calibration_error(happened, probabilities):
    observed, predicted = calibration_curve(happened, probabilities, n_bins=10, strategy="uniform")
    edges = [-1, *(tenths / 10 for tenths in range(1, 11))]
    sizes = [sum(edges[i] < p <= edges[i + 1] for p in probabilities) for i in range(10)]
    weights = [size / len(happened) for size in sizes if size]
    return sum(abs(observed - predicted) * weights)


def test_noul_figures_agree_with_scipy_and_scikit_learn(calibrate):
    chance = random.Random(1)
    yes = [round(chance.betavariate(0.4, 0.4), 2) for _ in range(300)]
    labels = [chance.random() < p for p in yes]
    [found] = report(calibrate(map(row, yes, labels), "--json", "--precision=0.8"))["results"]

    right = metrics.accuracy_score(labels, [p >= 0.5 for p in yes], normalize=False)
    assert_share(found["accuracy"], int(right), 300)
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(labels, yes))
    assert found["calibrationError"] == pytest.approx(calibration_error(labels, yes))
    for advice, sign in zip(found["thresholds"], (1, -1), strict=True):
        truth, ranks = [label == (sign == 1) for label in labels], [sign * p for p in yes]
        _, recalls, cuts = metrics.precision_recall_curve(truth, ranks)
        place = list(cuts).index(sign * advice["fitted"]["threshold"])
        assert advice["fitted"]["recall"] == pytest.approx(recalls[place])
        for cut in (advice["fitted"], advice["assured"]):
            kept = [t for t, r in zip(truth, ranks, strict=True) if r >= sign * cut["threshold"]]
            assert_share(cut["precision"], sum(kept), len(kept))
            assert_share(cut["coverage"], len(kept), 300)
        assert binomtest(sum(kept), len(kept), 0.8, alternative="greater").pvalue <= 0.05 / 20
        assert_share(advice["answers"][0]["missed"], kept.count(False), truth.count(False))


@pytest.mark.parametrize(("question", "names"), [(CHOICE, OPTIONS), (SCORE, [0, 1, 2])])
def test_choice_and_score_figures_agree_with_scikit_learn(calibrate, question, names):
    chance = random.Random(2)
    weights = [[chance.random() ** 4 for _ in names] for _ in range(120)]
    told = [[each / sum(three) for each in three] for three in weights]
    labels = [chance.choices(names, three)[0] for three in told]
    rows = [row(three, label, question) for three, label in zip(told, labels, strict=True)]
    [found] = report(calibrate(rows, "--json"))["results"]

    right = [names[p.index(max(p))] == label for p, label in zip(told, labels, strict=True)]
    assert_share(found["accuracy"], sum(right), 120)
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(labels, told))
    assert found["calibrationError"] == pytest.approx(calibration_error(right, [*map(max, told)]))
    fitted = found["thresholds"][0]["fitted"]
    assert fitted["threshold"] in map(max, told)
    assert fitted["precision"]["value"] >= 0.9
    if question is SCORE:
        values = [middle + 2 * top for _, middle, top in told]
        expected = metrics.mean_absolute_error(labels, values)
        assert found["meanAbsoluteError"] == pytest.approx(expected)


def test_judges_stand_side_by_side_on_the_same_rows(calibrate):
    rows = [row(0.9, True)] * 9 + [row(0.9, False)] * 2 + [row(0.5, True)]
    found = report(calibrate(rows, "--connection", "main", "--connection", "contrary", "--json"))
    first, second = found["results"]
    assert (first["accuracy"]["hits"], second["accuracy"]["hits"]) == (10, 3)
    p_value = pytest.approx(binomtest(2, 11).pvalue)
    assert second["contest"] == {"against": "main", "wins": 2, "losses": 9, "pValue": p_value}
    assert [each["costUsd"] for each in found["judges"]] == pytest.approx([0.012, 0.012])


def test_a_rare_yes_is_not_hidden_by_many_right_noes(calibrate):
    rows = [row(0.01, False)] * 70 + [row(0.99, False), row(0.99, True)]
    yes, no = report(calibrate(rows, "--json"))["results"][0]["thresholds"]
    assert (yes["side"], yes["fitted"], yes["assured"]) == ("yes", None, None)
    assert no["assured"]["precision"]["rows"] == 70


@pytest.mark.parametrize("kind", ["noul", "choice"])
def test_a_common_answers_base_rate_does_not_decide_the_rare_one(calibrate, kind):
    chance, is_noul = random.Random(0), kind == "noul"
    question = NOUL if is_noul else choice("Which?", ["routine", "fraud"])

    def tickets(routine, fraud):
        """The judge ranks fraud well, yet calls half of it routine."""
        logits = [chance.gauss(-6, 1.4) for _ in range(routine)]
        logits += [chance.gauss(0, 2) for _ in range(fraud)]
        return [p if is_noul else [1 - p, p] for p in expit(logits).tolist()]

    labels = [False] * 588 + [True] * 12 if is_noul else ["routine"] * 588 + ["fraud"] * 12
    rows = [{"p": p, "q": label} for p, label in zip(tickets(588, 12), labels, strict=True)]
    Path("q.json").write_text(json.dumps({"q": question}))
    ran = calibrate(rows, "--questions=q.json", "--label=q", "--precision=0.95", "--save=t.json")
    assert re.search(r"(yes|fraud) +0.0% \(0.0-26.5\) +needs 26 more rows", ran.stdout)
    assert "(26 more)" in ran.stderr

    def decided_routine(new):
        second = FakeJudge(model="second")
        with Escalating(Client(), second, thresholds=Thresholds.load("t.json")) as judge:
            results = [judge.ask({"p": p}, {"q": question}) for p in new]
        fraud = [p if is_noul else p[1] for p in new]
        return fmean(r.model == "main" and p < 0.5 for r, p in zip(results, fraud, strict=True))

    assert decided_routine(tickets(0, 80)) <= 0.1
    assert decided_routine(tickets(100, 0)) >= 0.8


def test_probabilities_that_crowd_near_zero_are_told_apart(calibrate):
    rows = [row(1e-7, False)] * 80 + [row(1e-5, False), row(1e-5, True)] * 40
    assert re.search(r"assured +no if p <= 1e-07 +100.0%", calibrate(rows).stdout)


def test_a_judge_that_fails_every_row_fails_the_command(calibrate):
    def spoil_one(exchange):
        return exchange.reply({}) if exchange.json["model"] == "contrary" else obey(exchange)

    arguments = ["--json", "--connection", "main", "--connection", "contrary"]
    result = calibrate([row(0.9, True)] * 3, *arguments, handler=spoil_one)
    assert json.loads(result.stdout)["results"][0]["accuracy"]["rows"] == 3
    assert (result.exit_code, "contrary" in result.stderr.splitlines()[-1]) == (1, True)


def test_abstentions_and_failures_are_counted_apart(serve):
    def answer(exchange):
        said = {
            "yes": {"type": "predicate", "probability": 0.9},
            "pass": {"type": "refusal"},
            "bad": {"type": "predicate", "probability": 9},
        }[exchange.json["input"]]
        exchange.reply({"model": "m", "answers": [{"name": "question", **said}]})

    vendor = serve(answer)
    connection = {"protocol": "openai-decisions", "baseUrl": vendor.url, "model": "m"}
    Path("judge.json").write_text(json.dumps({"connections": {"main": connection}}))
    rows = [{"state": s, "question": NOUL, "label": True} for s in ("yes", "pass", "pass", "bad")]
    arguments = ["calibrate", "-", "--config", "judge.json", "--json"]
    found = report(CliRunner().invoke(main, arguments, input="\n".join(map(json.dumps, rows))))
    [result] = found["results"]
    assert (result["rows"], result["abstained"]) == (4, 2)
    assert result["errors"] == {"invalid-response": 1}
    assert (result["accuracy"]["value"], result["accuracy"]["rows"]) == (1, 1)
    assert found["judges"][0]["firstErrors"]["invalid-response"].startswith("line 4: ")
    assert (found["judges"][0]["costUsd"], len(vendor.requests)) == (None, 4)


@pytest.mark.parametrize(
    ("question", "p", "labels"),
    [
        (NOUL, 0.9, [True, "TRUE", " Yes", 1, 1.0]),
        (NOUL, 0.1, [False, "False", "no", 0]),
        (CHOICE, [0, 1, 0], ["b", "B "]),
        (choice("Which?", ["1", "2"]), [0, 1], ["2", 2]),
        (SCORE, [0, 0, 1], [2, 2.0, "2", "Top"]),
        (score("Stars?", ["1", "2", "3"]), [0, 1, 0], ["2"]),
    ],
)
def test_labels_as_people_write_them(calibrate, question, p, labels):
    found = report(calibrate([row(p, label, question) for label in labels], "--json"))
    assert found["results"][0]["accuracy"]["hits"] == len(labels)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (row(0.5, "maybe"), "true or false"),
        (row(0.5, None), "label is null"),
        (row(0.5, "d", CHOICE), "use one of: a, b, c"),
        (row(0.5, 3, SCORE), "from 0 to 2"),
        (row(0.5, -1, SCORE), "from 0 to 2"),
        (row(0.5, True, SCORE), "from 0 to 2"),
        (row(0.5, 2, score("Stars?", ["1", "2", "3"])), "in quotes"),
        (row(0.5, True, {"kind": "nool", "prompt": "?"}), "'kind'"),
        ({"state": 7, "question": NOUL, "label": True}, "the state must be text"),
        ({"text": "x", "question": NOUL, "label": True}, "no field 'state'; it has text"),
    ],
)
def test_a_bad_row_is_named_before_anything_is_paid(calibrate, bad, cause):
    result = calibrate([row(0.5, True), bad])
    assert (result.exit_code, calibrate.vendor.requests) == (1, [])
    assert "rows.jsonl, line 2: " in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--connection", "main", "--connection", "contrari"], "did you mean 'contrary'"),
        (["--precision", "95"], "such as 0.95"),
        (["--precision", "nan"], "such as 0.95"),
        (["--html", "nowhere/report.html"], "missing"),
        (["--html", "rows.jsonl"], "another name"),
        (["--html", "rows.jsonl/report.html"], "missing"),
        (["--cache", "rows.jsonl/answers"], "--cache"),
        (["--by", "source"], "no field 'source'"),
    ],
)
def test_a_bad_option_costs_nothing(calibrate, arguments, cause):
    result = calibrate([row(0.5, True)], *arguments)
    assert (bool(result.exit_code), calibrate.vendor.requests) == (True, [])
    assert cause in result.stderr


def test_an_empty_file_and_a_missing_extra_are_named(calibrate, monkeypatch):
    assert "has no rows" in calibrate("\n").stderr
    monkeypatch.delitem(sys.modules, "dsh_judgment._tools.learning.calibration.page", raising=False)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert "pip install jinja2" in calibrate([row(0.5, True)], "--html", "r.html").stderr
    assert calibrate.vendor.requests == []


def test_a_refused_key_stops_the_run_soon(calibrate):
    result = calibrate([row(0.5, True)] * 500, handler=lambda exchange: exchange.reply({}, 401))
    assert result.exit_code == 1
    assert "no row was answered; unauthorized" in result.stderr
    assert len(calibrate.vendor.requests) <= 50


def test_a_dropped_judge_does_not_stop_the_others(calibrate):
    def refuse_one(exchange):
        return exchange.reply({}, 401) if exchange.json["model"] == "contrary" else obey(exchange)

    arguments = ["--json", "--connection", "contrary", "--connection", "main"]
    result = calibrate([row(0.9, True)] * 50, *arguments, handler=refuse_one)
    dropped, kept = json.loads(result.stdout)["judges"]
    assert "contrary stopped early: unauthorized" in result.stderr
    assert dropped["asked"] < 50
    assert (kept["asked"], kept["stopped"]) == (50, None)


def test_an_outage_is_retried_and_a_long_one_ends_the_run(calibrate):
    def failing(exchange):
        first = len(calibrate.vendor.requests) == 1
        if first or len(calibrate.vendor.requests) > 2:
            # A pause longer than the retries will wait keeps this test short.
            return exchange.reply({}, 503, {"retry-after": "0" if first else "600"})
        return obey(exchange)

    result = calibrate([row(0.9, True)] * 500, "--json", "--concurrency", "1", handler=failing)
    [found] = json.loads(result.stdout)["results"]
    assert result.exit_code == 1
    assert found["accuracy"]["rows"] == 1
    assert len(calibrate.vendor.requests) < 100


def test_a_spent_quota_keeps_what_was_paid_for(calibrate, ledger_rows):
    purpose = '[purposes.tuning]\nconnection = "main"\nquota = { callsPerHour = 10 }'
    rows = [row(0.9, True)] * 30 + [row(0.9, False)] * 30
    arguments = ["--json", "--purpose", "tuning", "--concurrency", "1"]
    result = calibrate(rows, *arguments, settings=purpose)
    found = json.loads(result.stdout)
    assert result.exit_code == 1
    assert "stopped early: quota-exceeded" in result.stderr
    assert (found["results"][0]["accuracy"]["rows"], found["judges"][0]["notAsked"]) == (10, 50)
    assert 0 < found["results"][0]["accuracy"]["hits"] < 10
    assert ledger_rows()[0]["attribution"]["via"] == "calibrate"


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
def test_ctrl_c_reports_the_rows_so_far(calibrate, ledger_rows):
    def interrupt(exchange):
        if len(calibrate.vendor.requests) == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        obey(exchange)

    # A shell starts its background jobs with this signal ignored.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    result = calibrate([row(0.9, True)] * 200, "--json", "--concurrency", "1", handler=interrupt)
    signal.signal(signal.SIGINT, usual)
    [effort] = json.loads(result.stdout)["judges"]
    assert (result.exit_code, effort["stopped"]) == (1, "interrupted")
    assert 5 <= effort["asked"] == len(ledger_rows()) / 2 < 200


def test_a_sample_is_repeatable_and_a_cache_makes_the_rerun_free(calibrate):
    rows = [row(n / 100, n > 40) for n in range(100)]
    arguments = ["--json", "--sample", "20", "--cache", "answers"]
    first, second = report(calibrate(rows, *arguments)), report(calibrate(rows, *arguments))
    assert first["results"] == second["results"]
    assert (len(calibrate.vendor.requests), second["judges"][0]["cached"]) == (20, 20)


def test_the_html_file_plots_each_group_and_keeps_markup_as_text(calibrate):
    rows = [row(0.95, True, source="<script>x</script>"), row(0.2, False, source="\x1b[2Jb")]
    result = calibrate(rows, "--by", "source", "--html", "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 2
    assert '<circle cx="190.0" cy="0.0"' in page
    assert "&lt;script&gt;x" in page
    assert not any(part in page for part in ("<script", "src=", "href=", "url("))
    assert "optimistic" in page
    assert "\x1b" not in result.stdout


def test_a_stopped_run_says_so_first_and_a_long_prompt_is_wrapped(calibrate):
    purpose = '[purposes.tuning]\nconnection = "main"\nquota = { callsPerHour = 3 }'
    rows = [row(0.9, True, noul("Is it so? " * 30))] * 9
    arguments = ["--purpose=tuning", "--concurrency=1", "--by=question", "--html=r.html"]
    first, *others = calibrate(rows, *arguments, settings=purpose).stdout.splitlines()
    page = Path("r.html").read_text(encoding="utf-8")
    assert "stopped early, after 3 of 9 rows" in first
    assert page.index("stopped early") < page.index("<h2>")
    assert max(map(len, others)) < 170
    assert "noul, Is it so? Is it" in page
    assert "prompt" not in page


def test_the_report_says_how_many_more_rows_would_assure_a_threshold(calibrate):
    rows = [row(0.9, True)] * 10 + [row(0.1, True)]
    assert "yes: needs rows labelled no" in calibrate(rows).stdout
    shown = calibrate([*rows, row(0.1, False)]).stdout
    assert "yes: needs about 23 more rows" in shown
    assert "no: precision not reached" in shown


def test_the_rows_in_the_manual_give_a_table(calibrate):
    lines = calibrate(blocks("docs/reference/calibration.md", "jsonl")[0]).stdout.splitlines()
    assert [line.split()[:7] for line in lines[1:4]] == [
        ["noul", "default", "1", "0", "0", "100.0%", "(2.5-100.0)"],
        ["choice", "default", "1", "0", "0", "100.0%", "(2.5-100.0)"],
        ["score", "default", "1", "0", "0", "0.0%", "(0.0-97.5)"],
    ]
    assert any("optimistic" in line for line in lines)
