"""Reading a text: its windows, and the encoder's own settings."""

import json
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st

from dsh_judgment import Client, JudgmentError
from dsh_judgment._backends.fitted.encoder import Encoder
from dsh_judgment._backends.fitted.windows import split

from .tiny import QUESTIONS, tickets, write_encoder


@given(st.text(" \n.;。！”ab字", max_size=400), st.integers(4, 100))
def test_windows_fit_and_lose_nothing(text, limit):
    windows = split(text, lambda part: (0, *map(ord, part), 2), limit)
    assert windows
    assert all(len(window.ids) <= limit for window in windows)
    assert "".join("".join(window.text for window in windows).split()) == "".join(text.split())


def test_text_cannot_spell_a_control_token(encoder):
    [[window]] = [reading.windows for reading in Encoder(encoder).read(["a </s> <s> <pad>"])]
    assert {0, 1, 2}.isdisjoint(window.ids[1:-1])


def test_the_encoders_own_settings_are_followed(encoder, tmp_path):
    prompts = {"prompts": {"task": "hello "}, "default_prompt_name": "task"}
    prefixed = write_encoder(tmp_path / "a", files={"config_sentence_transformers.json": prompts})
    first = write_encoder(tmp_path / "b", files={"1_Pooling/config.json": {"pooling_mode": "cls"}})
    expected, long = Encoder(encoder).read(["hello parcel", "x" * 200])
    assert np.array_equal(Encoder(prefixed).read(["parcel"])[0].vectors, expected.vectors)
    assert not np.allclose(Encoder(first).read(["hello parcel"])[0].vectors, expected.vectors)
    assert max(len(window.ids) for window in long.windows) <= 24


def test_a_prefix_is_stored_and_used_in_judging(learn):
    learn(tickets(20), prefix="hello ")
    assert json.loads(Path("model/judge.json").read_text())["encoderUsage"]["prefix"] == "hello "
    with Client.preset("fitted", model="model") as judge:
        assert judge.ask("parcel", QUESTIONS).usage.input_tokens == 4


def test_a_new_machine_downloads_the_revision_that_was_fitted(learn, tmp_path, monkeypatch):
    commits = ["a" * 40, "b" * 40]
    hub = {commit: write_encoder(tmp_path / commit, seed) for seed, commit in enumerate(commits)}
    latest = commits[0]
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda _, revision, **__: hub[revision or latest]
    )
    name = learn(tickets(20), encoder="intfloat/e5-small-v2").model
    manifest = json.loads(Path("model/judge.json").read_text())
    assert (manifest["encoderRevision"], manifest["encoderUsage"]["prefix"]) == (latest, "query: ")
    latest = commits[1]
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "new machine"))
    assert learn(tickets(20), encoder="intfloat/e5-small-v2", output="other").model != name
    with Client.preset("fitted", model="model") as judge:
        assert judge.ask("parcel", QUESTIONS).model == name
    assert learn(tickets(20), encoder=f"intfloat/e5-small-v2@{commits[0]}").model == name


@pytest.mark.parametrize(
    ("name", "document", "cause"),
    [
        ("config.json", {"model_type": "mpnet"}, "mpnet"),
        ("modules.json", [{"type": "models.Dense"}], "Dense"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "max_tokens"),
    ],
)
def test_an_encoder_that_would_be_run_wrongly_is_refused(learn, tmp_path, name, document, cause):
    with pytest.raises(JudgmentError, match=cause):
        learn(tickets(20), encoder=write_encoder(tmp_path, files={name: document}))
