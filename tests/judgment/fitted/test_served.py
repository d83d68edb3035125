"""Several workers share one fitted judge through `dsh-judgment serve`."""

from concurrent.futures import ThreadPoolExecutor

from dsh_judgment import Client
from dsh_judgment._answers.kinds import probabilities_of
from tests.judgment.serving.conftest import TOKEN, command  # noqa: F401 - a fixture

from .tiny import FURIOUS_ABOUT_BILLING, QUESTIONS, STRANGE


def test_workers_get_its_own_answers_and_abstentions(command, saved, judge, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DSH_JUDGMENT_SERVE_TOKEN", TOKEN)
    _, url, _ = command("--preset=fitted", f"--model={saved}")
    states = [FURIOUS_ABOUT_BILLING, STRANGE, {"body": FURIOUS_ABOUT_BILLING}] * 4
    with Client.preset("served", base_url=f"{url}/v1/systemone") as shared:
        with ThreadPoolExecutor(4) as workers:
            results = list(workers.map(lambda state: shared.ask(state, QUESTIONS), states))
        assert shared.health().ok
    for state, result in zip(states, results, strict=True):
        direct = judge.ask(state, QUESTIONS)
        assert (result.model, result.usage.cost_usd) == (direct.model, 0)
        assert list(map(probabilities_of, result.answers.values())) == list(
            map(probabilities_of, direct.answers.values())
        )
    assert {answer.kind for answer in results[1].answers.values()} == {"abstain"}
