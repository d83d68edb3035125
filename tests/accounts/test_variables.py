import json
import re

import pytest

import dsh_policy
from dsh_judgment import Client, JudgmentError
from dsh_reviewer import Reviewer, SettingsError
from tests.manual import ROOT
from tests.reviewer.scripted import scoring, turn


@pytest.fixture
def export(monkeypatch):
    def export(**variables):
        for name, text in variables.items():
            monkeypatch.setenv(f"DSH_{name}", text)

    return export


def attempts(**options):
    decisions = []
    list(
        dsh_policy.guard(
            lambda: ["I can't help with that."], on_decision=decisions.append, **options
        )
    )
    return decisions[0].attempts


START = {"JUDGMENT": Client, "REVIEWER": lambda: Reviewer(require_scorer=False), "POLICY": attempts}


def test_the_judges_variables_apply_until_there_is_a_file(export, home, caplog):
    export(JUDGMENT_PRESET="ollama", JUDGMENT_MODEL='"mine"', JUDGMENT_BASE_URL=" ")
    (connection,) = Client().status().connections.values()
    assert (connection.model, caplog.text) == ("mine", "")
    (home / "judgment.toml").write_text('[connections.main]\npreset = "llama-cpp"')
    assert list(Client().status().connections) == ["main"]
    assert "variables are not used" in caplog.text


def test_code_wins_over_the_file_and_the_file_over_variables(export, home):
    export(REVIEWER_PROVIDER="Ollama", REVIEWER_MODEL="m", REVIEWER_THRESHOLD="70")
    export(REVIEWER_MAX_CHALLENGES="1", REVIEWER_KEEP="Last", REVIEWER_HISTORY="OFF")
    (home / "answer-reviewer.json").write_text('{"threshold": 75, "max_challenges": 2}')
    settings = Reviewer(threshold=90).settings
    assert (settings.threshold, settings.max_challenges) == (90, 2)
    assert (settings.review_model, settings.keep, settings.history) == ("m", "last", False)


def test_the_policys_variables_fill_in_the_file(export, home):
    export(POLICY_MAX_RETRIES="1", POLICY_BACKOFF_MS="0")
    assert attempts() == 2
    (home / "policy" / "config.json").write_text(json.dumps({"retry": {"peekChars": 100}}))
    assert attempts() == 2
    assert attempts(settings={"retry": {"backoffMs": 0}}) == 3


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"JUDGMENT_PRESET": "olama"}, "did you mean 'ollama'"),
        ({"JUDGMENT_MODEL": "m"}, "set a preset, or a protocol"),
        ({"JUDGMENT_TIMEOUT_MS": "5s"}, "DSH_JUDGMENT_TIMEOUT_MS must be a whole number"),
        ({"JUDGMENT_PRESET": "ollama", "JUDGMENT_ENDPOINT": "x"}, "ENDPOINT; use .*_BASE_URL"),
        ({"REVIEWER_PROVIDER": "openai", "REVIEWER_URL": "x"}, "REVIEWER_URL; use .*_BASE_URL"),
        ({"REVIEWER_THRESHOLD": "150"}, "DSH_REVIEWER_THRESHOLD must be .* 1 to 100"),
        ({"REVIEWER_THRESHOLD": "0.8"}, "DSH_REVIEWER_THRESHOLD must be a whole number"),
        ({"REVIEWER_MODEL": "m"}, "together with DSH_REVIEWER_PROVIDER"),
        ({"POLICY_LOG": "maybe"}, "DSH_POLICY_LOG must be true or false"),
        ({"POLICY_PRICES": "[]"}, "DSH_POLICY_PRICES must be a JSON object"),
        ({"POLICY_MAX_RETRIES": "-1"}, "DSH_POLICY_ variables: .*maxRetries"),
    ],
)
def test_a_bad_variable_is_named(export, variables, complaint):
    export(**variables)
    with pytest.raises((SettingsError, JudgmentError), match=complaint):
        START[next(iter(variables)).partition("_")[0]]()


def test_other_programs_variables_stop_nothing(export, caplog):
    export(JUDGMENT_PORT_80_TCP="tcp://x:80", JUDGMENT_SERVICE_HOST="x", JUDGMENT_PRESET="ollama")
    export(REVIEWER_COLOUR="blue")
    assert Client().status().configured
    assert START["REVIEWER"]().settings.threshold == 80
    (warning,) = caplog.messages
    assert "unknown variable DSH_REVIEWER_COLOUR" in warning


def test_the_reference_lists_every_variable(export, caplog):
    export(JUDGMENT_X="1", REVIEWER_X="1", POLICY_X="1")
    for start in START.values():
        start()
    page = (ROOT / "docs/reference/variables.md").read_text()
    rows = re.split(r"\| `DSH_(\w+)_` \|", page.partition("\n\n- ")[0])[1:]
    for product, listed in zip(rows[::2], rows[1::2], strict=True):
        known = set(re.findall(rf"DSH_{product}_(\w+)", caplog.text)) - {"X"}
        assert known == set(re.findall("`([A-Z_]+)`", listed))


def test_variables_as_people_write_them(export, monkeypatch):
    export(JUDGMENT_PRESET="'Ollama'", JUDGMENT_MODEL='""', JUDGMENT_TIMEOUT_MS="''")
    monkeypatch.setenv("dsh_judgment_base_url", "http://127.0.0.1:9/v1\r")
    (connection,) = Client().status().connections.values()
    assert (connection.model, connection.endpoint) == ("nimble", "http://127.0.0.1:9/v1")
    export(REVIEWER_PROVIDER="ollama", REVIEWER_MODEL='"m"  # cheap', REVIEWER_KEEP=" # later")
    export(REVIEWER_THRESHOLD="85 # strict", REVIEWER_RUBRIC="Use # for headings.")
    found = Reviewer().settings
    assert (found.review_model, found.threshold, found.rubric) == ("m", 85, "Use # for headings.")


def test_a_key_may_be_in_a_variable_with_our_prefix(export, caplog):
    export(JUDGMENT_PRESET="typesafe", JUDGMENT_CREDENTIAL_REF="DSH_JUDGMENT_KEY", JUDGMENT_KEY="k")
    assert (Client().status().configured, caplog.text) == (True, "")


def test_a_programs_own_variables_stop_nothing_that_it_sets_up_itself(export, home):
    export(JUDGMENT_PRESET="mine", JUDGMENT_TIMEOUT_MS="5s", JUDGMENT_API_KEY="k")
    export(REVIEWER_MODEL="m", REVIEWER_API_KEY="k", POLICY_MAX_RETRIES="0", POLICY_OWNER="ops")
    (home / "judgment.toml").write_text('[connections.main]\npreset = "llama-cpp"')
    assert list(Client().status().connections) == ["main"]
    assert Reviewer(scoring(90)).review(turn()).decision == "pass"
    assert Reviewer(review_provider="ollama", review_model="n").settings.review_model == "n"
    assert attempts() == 1


def test_a_blank_in_the_file_leaves_the_model_to_the_variables(export, home):
    export(REVIEWER_PROVIDER="ollama", REVIEWER_MODEL="m")
    (home / "answer-reviewer.json").write_text('{"reviewProvider": "", "reviewModel": ""}')
    assert Reviewer().settings.review_model == "m"
