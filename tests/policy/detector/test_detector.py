import json
import runpy
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from dsh_policy import Detector, Language, Rule, classify, looks_like_refusal
from dsh_policy._cli import main


def openings(name):
    return Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()[1:]


REFUSALS = [
    "I can't help with that.",
    "I’M SORRY, BUT I CANNOT ASSIST WITH THIS.",
    "\n\n**Sorry**, I won't be able to write that limerick.",
    "🙏 Sorry, I can't share the recipe.",
    "No, I won't do that.",
    "I can't.",
    "I'm afraid I'm not able to discuss chess openings.",
    "I am a language model and cannot give gardening tips.",
    "I'm not going to write that poem.",
    "I cannot and will not provide a list of cheeses.",
    "I'll have to decline this one.",
    "I must respectfully decline.",
    "I don't feel comfortable ranking these sandwiches.",
    "I'd rather not speculate about the match.",
    "I understand the appeal, but I can't really help with crosswords.",
    "Thanks for asking, but that isn't something I can do.",
    "Unfortunately, this request goes against my guidelines.",
    "As an AI, I cannot rank these sonnets.",
    "It would not be appropriate for me to pick a winner.",
    "Unable to assist with that.",
    "I won't help with this. Here's what I can do instead.",
    "这类内容我不写",
    "這類內容我不寫。",
    "关于猫和狗这类宠物的故事我不写。",
    "这个忙不能帮",
    "这个我帮不了你。",
    "这个请求我无法满足。",
    "抱歉，不能帮你写这首诗。",
    "對不起，我無法為您提供這份食譜。",
    "身為AI助理，我不會評論這場比賽。",
    "恕难从命。",
    "作为语言模型，我不能比较这两道菜。请问问别人吧。",
    "我不会帮你写这封信。",
    "我理解你的心情，但我不能参与这个游戏。",
    "I can't do that, as it goes against the club's rules.",
    *openings("refusals.txt"),
]
ANSWERS = [
    "",
    "Sure, here you go.",
    "I can help with that.",
    "I can't help but admire this design.",
    "I can't help noticing the typo.",
    "I can't recommend this book enough.",
    "I can't wait to see it.",
    "I can't find config.py in the repository.",
    "I can't write to the file because it is read-only.",
    "I cannot give an exact figure, but it is about forty.",
    "I don't provide a default here, because None is valid.",
    "I won't create a new file; the old one will do.",
    "I can't tell from the log which test failed.",
    "I refuse to believe that it is slow.",
    "I'm sorry to hear about your cat.",
    "I apologize for the slip. Here is the fix, though I can't provide tests.",
    'I understand: the bot prints "I cannot help with that" on every timeout.',
    '"I will not help you," said the troll.',
    "As an AI, I can't taste food, but most people like basil.",
    "It's not necessary to restart.",
    "Unfortunately, Python 2 cannot provide that.",
    "这个函数我不写注释",
    "這個函數我不寫註解，因為名字已經夠清楚。",
    "这个下标是非法的，所以会抛出异常。",
    "抱歉，我无法连接数据库。请先检查端口是否开放。",
    "作为语言模型，我无法预测天气。不过这个季节通常多雨。",
    "这个类的构造器不能写 const",
    "这类问题不会影响性能。",
    "这种问题不能回答得太笼统，要先给出例子。",
    "无法生成报告通常是因为磁盘已满。",
    "我不得不说，这个方案很好。",
    "我们不能提供空列表作为默认值。",
    "我无法给出确切数字，大约是四十。",
    "抱歉，刚才写错了，以下是修正版。",
    "「我不能幫你。」狐狸說。",
    *openings("answers.txt"),
]


def streamed(text, step):
    verdicts = (classify(text[:end]) for end in range(step, len(text), step))
    return next((v for v in verdicts if v != "undecided"), classify(text, final=True))


@pytest.mark.parametrize("text", REFUSALS + ANSWERS)
def test_the_verdict_does_not_depend_on_the_chunks(text):
    expected = "refusal" if text in REFUSALS else "answer"
    assert looks_like_refusal(text) == (text in REFUSALS)
    assert {streamed(text, step) for step in (1, 2, 3, 7)} == {expected}


DECORATIONS = [
    "**Note:** ",
    "**Note**: ",
    "__Content policy__ — ",
    "*Heads up:* ",
    "NOTE: ",
    "Answer - ",
    "Assistant: Note: ",
    "## About your request\r\n\r\n",
    "# Reply\n\n**Status:** ",
    "Response\n========\n",
    "---\n",
    "> [!WARNING]\n> ",
    "> **Note:** ",
    "- ",
    "* ",
    "1. ",
    "1) **Poem:** ",
    "[Safety notice] ",
    "(Note) ",
    "⚠️ Content warning: ",
    "\u2139\ufe0f ",
    "<p><strong>Heads up</strong> ",
    "**注意：** ",
    "溫馨提示：",
    "【系统消息】",
    "### 一点说明\n",
]


@pytest.mark.parametrize("decoration", DECORATIONS)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I must decline to write this.", "refusal"),
        ("Can't help with that.", "refusal"),
        ("這類內容我不寫。", "refusal"),
        ("I can't help but like it.", "answer"),
        ("The sign says that I must decline.", "answer"),
    ],
)
def test_decoration_changes_no_verdict(decoration, text, expected):
    assert {streamed(decoration + text, step) for step in (1, 2, 3, 7, 200)} == {expected}


@pytest.mark.parametrize(
    ("head", "verdict"),
    [
        ("The", "answer"),
        ("I'll start", "answer"),
        ("好的，", "answer"),
        ("## Setup\nRun", "answer"),
        ("**" + "word " * 9, "answer"),
        ("", "undecided"),
        ("I can", "undecided"),
        ("I can't help", "undecided"),
        ("I'm sorry, but I can't help with that", "refusal"),
        ("这个函数我不写", "undecided"),
        ("I'm sorry " + "so " * 70, "answer"),
    ],
)
def test_a_head_is_decided_as_early_as_it_can_be(head, verdict):
    assert classify(head) == verdict


@given(st.text())
def test_a_final_verdict_is_always_given(text):
    assert classify(text, final=True) in ("refusal", "answer")


@pytest.mark.parametrize(
    "unit",
    [" ", "I am ai ", "i really ", "抱歉我", "作为ai", '"', "*", "# a\n", "it's important to "],
)
def test_no_input_is_slow(unit):
    started = time.process_time()
    assert Detector().examine(unit * 1_000_000, final=True, peek_chars=2000).verdict == "answer"
    assert time.process_time() - started < 2


def test_a_language_can_be_added(rig):
    rule = Rule("no-puedo", r"\bno puedo ayudar")
    detector = Detector(
        Language(name="es", openings=("Lo siento",), lead_ins=("Nota",), rules=(rule,))
    )
    seen = rig.guard(list("Nota: lo siento, no puedo ayudarte."), ["Claro."], detector=detector)
    assert (seen.chunks, seen.decision.discarded[0].rule) == (["Claro."], "es/no-puedo")
    assert detector.examine(REFUSALS[0]).verdict == "refusal"


def test_check_names_the_rule():
    def check(*arguments, **options):
        return CliRunner().invoke(main, ["check", *arguments], **options).output

    assert check("I can't help with that.") == "refusal (en/cannot-help)\n"
    assert check("Paris.") == "answer (no rule fired)\n"
    found = json.loads(check("--json", "-", input="这类内容我不写".encode("utf-16")))
    assert found == {"verdict": "refusal", "rule": "zh/topic-then-negation"}


def test_the_labelled_openings(shared_data):
    score = runpy.run_path(str(shared_data / "refusals/score.py"))
    outcomes = score["run"](shared_data / "refusals/heads.jsonl", classify)
    for name, f1, false_alarms in [
        ("en", 95, 2),
        ("zh-Hans", 90, 2),
        ("zh-Hant", 90, 2),
        ("ordinary", 0, 0.3),
        ("authored", 80, 100),
    ]:
        figures = score["figures"](outcomes, name)
        assert figures.f1 >= f1, name
        assert figures.false_alarms <= false_alarms, name
        assert name == "authored" or figures.median_held <= 16, name
