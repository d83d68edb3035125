"""The stored format: what is in it, and that it is whole or refused."""

import json
import os
import shutil
from pathlib import Path

import pytest

from dsh_judgment import Client, JudgmentError, Thresholds

from .tiny import FURIOUS_ABOUT_BILLING, QUESTIONS, TEAM, contents, tickets, write_encoder


def ask(folder, state=FURIOUS_ABOUT_BILLING):
    with Client.preset("fitted", model=folder) as judge:
        return judge.ask(state, QUESTIONS)


@pytest.fixture
def folder(saved):
    return Path(shutil.copytree(saved, "model"))


def edit_manifest(folder, **changes):
    manifest = folder / "judge.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))


def test_a_new_fit_leaves_json_safetensors_and_no_rows_text(learn, folder):
    (folder / "notes.txt").write_text("Mine.")
    learn(tickets(20))
    suffixes = sorted(path.suffix for path in folder.iterdir())
    assert suffixes == [".json", ".json", ".safetensors", ".txt"]
    assert not any(b"courier" in data for data in contents(folder).values())
    assert json.loads((folder / "judge.json").read_text())["version"] == 2


def test_a_folder_that_version_1_wrote_gives_the_same_answers(encoder):
    folder = Path(shutil.copytree(Path(__file__).with_name("version_1"), "model"))
    edit_manifest(folder, encoder=encoder)
    team, angry, mood = ask(folder, "refund parcel hmm my order outrageous").answers.values()
    found = team.probabilities["billing"], angry.probability, mood.value
    assert found == pytest.approx((0.069, 0.946, 1.987), abs=0.02)
    with Client.preset("fitted", model=folder) as judge:
        result = judge.ask({"any": "refund", "keys": "invoice hmm"}, QUESTIONS)
    Thresholds.load(folder).check_model(result)


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_an_interrupted_save_leaves_the_earlier_folder(learn, saved, folder, monkeypatch, writes):
    calls = iter(range(100))

    def interrupt(_):
        if next(calls) == writes:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        learn(tickets(20), questions={"team": TEAM})
    assert contents(folder) == contents(saved)


def test_a_kill_at_any_step_leaves_one_judge_with_its_thresholds(learn, saved, folder, monkeypatch):
    moments = []

    def copying_first(step):
        def copy_and_step(*arguments, **options):
            moments.append(shutil.copytree(folder, f"killed-{len(moments)}"))
            return step(*arguments, **options)

        return copy_and_step

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying_first(Path.replace))
        patch.setattr(Path, "unlink", copying_first(Path.unlink))
        earlier, later = Thresholds.load(saved).model, learn(tickets(20)).model
    names = [ask(moment).model for moment in moments]
    assert names == [Thresholds.load(moment).model for moment in moments]
    assert set(names) == {earlier, later}
    for moment in moments[: names.count(earlier)]:
        assert contents(saved).items() <= contents(moment).items()


def test_nothing_is_written_before_the_fit_is_done(learn, saved, folder):
    whole = []
    learn(tickets(20), progress=lambda *_: whole.append(contents(folder) == contents(saved)))
    assert set(whole) == {True}


@pytest.mark.parametrize(
    ("pattern", "damage", "cause"),
    [
        ("*.safetensors", lambda data: data[:-1] + b"?", "safetensors is damaged"),
        ("*.safetensors", None, "No such file.*safetensors"),
        ("judge.json", None, "No such file.*judge.json"),
        ("judge.json", lambda data: data[:40], "judge.json is damaged"),
        ("judge.json", lambda data: b"\xff\x00\xfe", "cannot be loaded"),
        ("judge.json", lambda data: b"[" * 100_000, "judge.json is damaged"),
        ("judge.json", lambda data: data.replace(b"legal", b"sales"), "changed since fitting"),
        ("judge.json", lambda data: data.replace(b'"version": 2', b'"version": 3'), "version 3"),
    ],
)
def test_a_damaged_folder_is_refused_and_a_new_fit_mends_it(learn, folder, pattern, damage, cause):
    [file] = folder.glob(pattern)
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(JudgmentError, match=cause) as caught:
        ask(folder)
    assert (caught.value.code, "fit again" in str(caught.value)) == ("not-configured", True)
    assert learn(tickets(20)).model == ask(folder).model


def test_a_checkout_may_change_the_line_ends(saved, folder):
    manifest = folder / "judge.json"
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert ask(folder).answers == ask(saved).answers


def test_the_encoder_may_move(saved, folder, tmp_path):
    edit_manifest(folder, encoder=write_encoder(tmp_path))
    moved, original = ask(folder), ask(saved)
    assert (moved.model, moved.answers) == (original.model, original.answers)


@pytest.mark.parametrize("change", ["weights", "heads", "pooling"])
def test_a_changed_encoder_is_refused(folder, tmp_path, change):
    files = {"1_Pooling/config.json": {"pooling_mode": "cls"}} if change == "pooling" else {}
    edit_manifest(folder, encoder=write_encoder(tmp_path, int(change == "weights"), files))
    if change == "heads":
        config = tmp_path / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"num_attention_heads": 4}))
    with pytest.raises(JudgmentError, match="is not the one that"):
        ask(folder)


@pytest.mark.parametrize(
    ("file", "cause"), [("model", "is a file"), ("model/thresholds.json", "would be overwritten")]
)
def test_a_strangers_file_is_not_overwritten(learn, file, cause):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("Mine.")
    with pytest.raises(OSError, match=cause):
        learn(tickets(20))
    assert Path(file).read_text() == "Mine."
