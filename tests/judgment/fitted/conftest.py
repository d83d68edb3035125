import json
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

from dsh_judgment import Client, fit
from dsh_judgment._cli import main

from .tiny import QUESTIONS, tickets, write_encoder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoder")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ASSETS_CACHE", str(root / "assets"))
        patch.setattr(constants, "HF_ASSETS_CACHE", str(root / "assets"))
        yield write_encoder(root / "tiny")


@pytest.fixture(scope="module")
def learn(encoder):
    return partial(fit, questions=QUESTIONS, columns="body", output="model", encoder=encoder)


@pytest.fixture(scope="module")
def saved(learn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    learn(tickets(120), output=folder, precision=0.8)
    return folder


@pytest.fixture
def judge(saved):
    with Client.preset("fitted", model=saved) as client:
        yield client


@pytest.fixture
def run():
    """Runs a command on the three questions."""
    Path("questions.json").write_text(json.dumps(QUESTIONS))
    return lambda *words: CliRunner().invoke(
        main, [*map(str, words), "--questions", "questions.json"], catch_exceptions=False
    )
