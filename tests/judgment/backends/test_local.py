"""The local protocol on a tiny T5 with random weights: all but the quality of its answers."""

import asyncio
import json
import os
import shutil
import string
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dsh_judgment import AsyncClient, Client, JudgmentError, choice, noul, score

pytest.importorskip("ctranslate2")

import numpy as np
from huggingface_hub import constants
from safetensors.numpy import save_file

QUESTIONS = {
    "team": choice("Who handles this?", {"billing": "refunds", "shipping": None, "other": None}),
    "urgent": noul("It is urgent"),
    "mood": score("How do they feel?", ["calm", "annoyed", "furious"]),
}
URGENT = {"urgent": QUESTIONS["urgent"]}
CONTROLS = ["<pad>", "</s>", "<unk>", "<extra_id_0>"]
PIECES = [
    *CONTROLS,
    *"▁.,:;?!'\"()[]/-_>",
    *string.ascii_letters + string.digits,
    *(f"▁{word}" for word in ("no", "yes", "word", *string.ascii_uppercase)),
]


def random_weights(seed, width=32):
    shapes = {"shared": (len(PIECES), width), "lm_head": (len(PIECES), width)}
    for side, attentions in {"encoder": ["Self"], "decoder": ["Self", "EncDec"]}.items():
        layer = f"{side}.block.0.layer"
        shapes[f"{side}.final_layer_norm"] = (width,)
        shapes[f"{layer}.0.SelfAttention.relative_attention_bias"] = (32, 2)
        for index, name in enumerate(attentions):
            shapes |= {f"{layer}.{index}.{name}Attention.{m}": (width, width) for m in "qkvo"}
        for name in ("wi_0", "wi_1", "wo"):
            shapes[f"{layer}.{len(attentions)}.DenseReluDense.{name}"] = (width, width)
        shapes |= {f"{layer}.{i}.layer_norm": (width,) for i in range(len(attentions) + 1)}
    chance = np.random.default_rng(seed)
    return {f"{n}.weight": chance.normal(0, 0.4, s).astype("float32") for n, s in shapes.items()}


def write_checkpoint(folder, seed=0, **overrides):
    config = {
        "model_type": "t5",
        "feed_forward_proj": "gated-gelu",
        "d_model": 32,
        "num_heads": 2,
        "num_layers": 1,
        "num_decoder_layers": 1,
        "tie_word_embeddings": False,
    }
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": text, "special": True, **flags}
            for number, text in enumerate(CONTROLS)
        ],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
        "model": {"type": "Unigram", "unk_id": 2, "vocab": [[piece, -1.0] for piece in PIECES]},
    }
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | overrides))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    save_file(random_weights(seed), folder / "model.safetensors")
    return folder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Where converted models go, in this process and its children. No download can start."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets/dsh-judgment"


@pytest.fixture
def checkpoint(tmp_path):
    return write_checkpoint(tmp_path / "tiny")


@pytest.fixture
def judge(checkpoint):
    with Client.preset("local", model=str(checkpoint)) as client:
        yield client


def ask_once(model, state="Hello", questions=URGENT):
    with Client.preset("local", model=str(model)) as client:
        return client.ask(state, questions)


def failure_of(ask, *arguments, **options):
    with pytest.raises(JudgmentError) as caught:
        ask(*arguments, **options)
    return caught.value.code, str(caught.value)


def start_python(model, before="", after=""):
    """A process that prints one probability."""
    source = f"""
import os, signal, sys
from dsh_judgment import Client, noul
{before}
judge = Client.preset("local", model={str(model)!r})
def ask():
    print(judge.ask("Hello", {{"q": noul("It is urgent")}}).answers["q"].probability, flush=True)
ask()
{after}
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", source], **pipes)


def output_of(process):
    try:
        output, errors = process.communicate(timeout=90)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.split()


def test_a_batch_is_answered_at_no_cost(judge, checkpoint):
    result = judge.ask("Hello", QUESTIONS)
    assert [answer.kind for answer in result.answers.values()] == ["choice", "noul", "score"]
    assert result.answers["team"].confidence is None
    assert (result.provider, result.model) == ("local", str(checkpoint))
    assert (result.usage.output_tokens, result.usage.cost_usd) == (4, 0)
    assert judge.ask("Hello word", QUESTIONS).usage.input_tokens == result.usage.input_tokens + 4


def test_the_async_client_agrees(judge, checkpoint):
    async def ask():
        async with AsyncClient.preset("local", model=str(checkpoint)) as client:
            return await client.ask("Hello", QUESTIONS)

    assert asyncio.run(ask()).answers == judge.ask("Hello", QUESTIONS).answers


def test_a_question_in_a_batch_gets_the_answer_that_it_gets_alone(judge):
    questions = {str(n): noul(f"It is {'very ' * (n % 4)}urgent {n}") for n in range(30)}
    together = judge.ask("Hello", questions).answers
    for name, question in questions.items():
        alone = judge.ask("Hello", {name: question}).answers[name]
        assert together[name] == alone


@pytest.mark.parametrize(("count", "words"), [(2, 0), (17, 0), (33, 0), (255, 0), (7, 450)])
def test_the_order_of_options_changes_nothing(judge, count, words):
    options = [(f"option {number}", "word " * words or None) for number in range(count)]
    forward, backward = (
        judge.ask("Hello", {"q": choice("Which?", dict(order))}).answers["q"]
        for order in (options, options[::-1])
    )
    assert forward.option_id == backward.option_id
    assert forward.probabilities == pytest.approx(dict(backward.probabilities))
    assert len(set(forward.probabilities.values())) == count


def test_each_part_of_structured_content_is_read(judge):
    def probability(state=None, prompt="a", true="a", false="a"):
        criteria = {"true": [true], "false": {"if": false}}
        question = {"kind": "noul", "prompt": {"claim": prompt}, "criteria": criteria}
        return judge.ask({"a": [1, {"b": state}]}, {"q": question}).answers["q"].probability

    changes = [{}, {"state": False}, {"prompt": "b"}, {"true": "b"}, {"false": "b"}]
    assert len({probability(**change) for change in changes}) == len(changes)


@pytest.mark.parametrize("control", [*CONTROLS, "＜/s＞"])
def test_a_control_token_in_a_state_is_spelled_out(judge, control):
    sizes = [judge.ask(f"a{text}b", URGENT).usage.input_tokens for text in ("", control)]
    assert sizes[1] - sizes[0] == len(control)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("\ufeffone\r\n\r\ntwo", "one two"),
        ("Núñez", "Nunez"),
        ("so 😡", "so (pouting face)"),
        ("5 < 7", "5 less than 7"),
        ({"paid": False, "items": [1, 2]}, "paid: false; items: (1; 2)"),
    ],
)
def test_text_is_put_in_the_models_alphabet(judge, written, read):
    assert judge.ask(written, QUESTIONS).answers == judge.ask(read, QUESTIONS).answers


@pytest.mark.parametrize(
    ("state", "question", "place"),
    [
        ("我被重复扣款了", noul("It is urgent"), "the state"),
        ({"log": "word " * 500, "message": "请马上退款" * 6}, noul("It is urgent"), "the state"),
        ("Верните деньги", noul("It is urgent"), "the state"),
        ("Hello", noul("紧急吗？"), "question 'q'"),
        ("Hello", choice("Which of these teams handles it?", ["billing", "物流"]), "question 'q'"),
    ],
)
def test_an_unreadable_script_is_refused(judge, state, question, place):
    code, message = failure_of(judge.ask, state, {"q": question})
    assert code == "invalid-request"
    assert f"letters in {place}; translate" in message


def test_a_name_in_another_script_is_let_through(judge):
    assert (
        judge.ask("Please refund my order. Regards, 王伟", URGENT).answers["urgent"].kind == "noul"
    )


def test_a_state_is_read_to_the_limit_and_refused_past_it(judge):
    endings = [judge.ask("word " * 2047 + last, URGENT).answers for last in ("yes", "no")]
    assert endings[0] != endings[1]
    code, message = failure_of(judge.ask, "word " * 2049, URGENT)
    assert code == "too-large"
    assert "the state has 2,049 tokens, and the local model reads at most 2,048" in message


@pytest.mark.parametrize(
    "question",
    [
        noul("word " * 1025),
        score("word " * 500, ["word " * 300, "no " * 300]),
        choice("word " * 500, {"a": "word " * 300, "b": "no", "c": "yes " * 300}),
    ],
)
def test_a_long_question_is_refused(judge, question):
    code, message = failure_of(judge.ask, "Hello", {**URGENT, "long": question})
    assert code == "too-large"
    assert "question 'long'" in message
    assert "1,024" in message


def test_a_huge_state_is_refused_without_being_tokenized(judge):
    code, message = failure_of(judge.ask, "x" * 10_000_000, URGENT)
    assert code == "too-large"
    assert "10,000,000 characters" in message


CONTENT = st.text(min_size=1) | st.dictionaries(st.text(), st.none() | st.lists(st.text()))


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(state=CONTENT, text=CONTENT)
def test_any_text_is_answered_or_refused_before_it_is_judged(judge, state, text):
    try:
        questions = {"a": noul(text), "b": choice("Which?", {"x": text, "y": None})}
        outcome = len(judge.ask(state, questions).answers)
    except JudgmentError as error:
        outcome = error.code
    assert outcome in (2, "invalid-request")


def test_inference_times_out_and_the_model_stays_usable(judge):
    expected = judge.ask("Hello", URGENT).answers
    questions = {str(number): noul("It is urgent") for number in range(2000)}
    start = time.monotonic()
    assert failure_of(judge.ask, "word " * 2000, questions, timeout_ms=300)[0] == "timeout"
    assert time.monotonic() - start < 20
    assert judge.ask("Hello", URGENT).answers == expected


def test_waiting_for_a_conversion_is_not_timed(judge, monkeypatch):
    pauses = [2.5]
    monkeypatch.setattr(os, "fsync", lambda file: pauses and time.sleep(pauses.pop()))
    assert judge.ask("Hello", URGENT, timeout_ms=2000).answers["urgent"].kind == "noul"
    assert not pauses


def test_threads_get_their_own_answers(judge):
    def ask(number):
        return judge.ask(f"Ticket {number}", QUESTIONS).answers

    # Enough calls to meet a race that fails one in a hundred.
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, [*range(24)] * 25)) == list(map(ask, range(24))) * 25


def test_the_async_client_imports_nothing_heavy_on_the_event_loop(checkpoint):
    source = f"""
import asyncio, sys, threading
from dsh_judgment import AsyncClient, noul
def watch(event, arguments):
    if event == "import" and arguments[0] in ("numpy", "ctranslate2"):
        print(threading.current_thread() is threading.main_thread())
sys.addaudithook(watch)
asyncio.run(AsyncClient.preset("local", model={str(checkpoint)!r}).ask("Hi", {{"q": noul("So")}}))
"""
    assert set(subprocess.check_output([sys.executable, "-c", source]).split()) == {b"False"}


def test_an_async_call_waits_for_no_shared_thread_and_stops_when_cancelled(checkpoint):
    slow = {str(number): noul("It is urgent") for number in range(5000)}
    before = set(threading.enumerate())

    async def ask():
        loop, release = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, release.wait)
        try:
            async with AsyncClient.preset("local", model=str(checkpoint)) as client:
                await asyncio.wait_for(client.ask("Hello", URGENT), 30)
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(client.ask("word " * 2000, slow, timeout_ms=99_000), 0.5)
        finally:
            release.set()

    asyncio.run(ask())
    for thread in set(threading.enumerate()) - before:
        thread.join(20)
        assert not thread.is_alive()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_answers_and_exits(checkpoint):
    fork = """
if os.fork() == 0:
    signal.alarm(60)
    ask()
    judge.close()
    sys.exit()
assert os.wait()[1] == 0
ask()
"""
    parent, child, parent_again = output_of(start_python(checkpoint, after=fork))
    assert parent == child == parent_again


def test_racing_processes_convert_once(checkpoint):
    slow_and_loud = """
import pathlib, time
rename = pathlib.Path.rename
pathlib.Path.rename = lambda *paths: (print("converted"), time.sleep(1), rename(*paths))
"""
    racers = [start_python(checkpoint, slow_and_loud) for _ in range(3)]
    words = [word for racer in racers for word in output_of(racer)]
    words.remove("converted")
    assert words == [words[0]] * 3


def test_a_killed_conversion_is_done_again(checkpoint, cache):
    killed = start_python(checkpoint, "os.fsync = lambda file: os._exit(9)")
    killed.communicate()
    assert [path.suffix for path in cache.iterdir() if path.is_dir()] == [".draft"]
    assert ask_once(checkpoint).answers["urgent"].kind == "noul"
    assert not list(cache.glob("*.draft"))


def test_new_weights_in_a_folder_are_used(checkpoint):
    before = ask_once(checkpoint).answers
    assert ask_once(write_checkpoint(checkpoint, seed=1)).answers != before


def test_weights_may_be_in_shards(checkpoint):
    expected = ask_once(checkpoint).answers
    (checkpoint / "model.safetensors").unlink()
    weights = list(random_weights(0).items())
    for shard in (0, 1):
        save_file(dict(weights[shard::2]), checkpoint / f"model-{shard}-of-2.safetensors")
    assert ask_once(checkpoint).answers == expected


def test_weights_may_be_bfloat16(checkpoint):
    halves = {name: weight.view("<u4") >> 16 for name, weight in random_weights(0).items()}
    file = checkpoint / "model.safetensors"
    save_file({name: (half << 16).view("<f4") for name, half in halves.items()}, file)
    expected = ask_once(checkpoint).answers
    save_file({name: half.astype("<u2") for name, half in halves.items()}, file)
    data = file.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end].replace(b'"U16"', b'"BF16"')
    file.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
    assert ask_once(checkpoint).answers == expected


def test_a_hub_model_needs_no_download_once_converted(checkpoint, tmp_path):
    repository = tmp_path / "hub/models--acme--tiny"
    shutil.copytree(checkpoint, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    first = output_of(start_python("acme/tiny"))
    shutil.rmtree(repository)
    assert output_of(start_python("acme/tiny")) == first


@pytest.mark.parametrize(
    ("model", "cause"),
    [("acme/absent", "cannot be downloaded"), ("./no/such/folder", "neither a folder nor")],
)
def test_a_model_that_cannot_be_had(model, cause):
    code, message = failure_of(ask_once, model)
    assert code == "not-configured"
    assert cause in message


def with_weights(**changed):
    return lambda folder: save_file(random_weights(0) | changed, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: write_checkpoint(folder, model_type="llama"), "'llama'"),
        (lambda folder: write_checkpoint(folder, feed_forward_proj="relu"), "'relu'"),
        (lambda folder: write_checkpoint(folder, num_layers=2), "encoder.block.1"),
        (lambda folder: (folder / "config.json").unlink(), "No such file"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "tokenizer.json: "),
        (lambda folder: (folder / "model.safetensors").unlink(), "missing"),
        (lambda folder: os.truncate(folder / "model.safetensors", 9000), "damaged"),
        (with_weights(**{"shared.weight": np.ones((9, 32), "float32")}), "more tokens"),
    ],
)
def test_an_unsupported_folder(checkpoint, cache, damage, cause):
    damage(checkpoint)
    code, message = failure_of(ask_once, checkpoint)
    assert code == "not-configured"
    assert cause in message
    assert not any(path.is_dir() for path in cache.iterdir())


@pytest.mark.parametrize("name", ["model.bin", "tokenizer.json"])
def test_a_damaged_cache_says_what_to_delete(checkpoint, cache, name):
    ask_once(checkpoint)
    [file] = cache.glob(f"*/{name}")
    os.truncate(file, 100)
    code, message = failure_of(ask_once, checkpoint)
    assert code == "not-configured"
    assert f"{file.parent} cannot be loaded" in message


def test_an_unwritable_cache_names_its_variable(checkpoint, cache):
    cache.parent.write_text("a file in the folder's place")
    code, message = failure_of(ask_once, checkpoint)
    assert code == "not-configured"
    assert "HF_ASSETS_CACHE" in message


def test_a_missing_extra_names_what_to_install(checkpoint):
    _, errors = start_python(checkpoint, "sys.modules['ctranslate2'] = None").communicate()
    assert "pip install 'ctranslate2" in errors
