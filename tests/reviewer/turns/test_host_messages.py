"""Hosts that wrap the feedback, add messages of their own, and let the user edit a prompt."""

import html
import itertools
import json
import random
import shutil
import textwrap
from pathlib import Path

import pytest

from dsh_reviewer import FunctionScorer, Reviewer, Turn, is_feedback, read_history
from tests.reviewer.scripted import Script, scoring, turn


def user(content):
    return {"role": "user", "content": content}


def said(text):
    return {"role": "assistant", "content": text}


CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look"}}]}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "ok"}
NOTICE = user('<task-notification id="7">\nThe build ended.\n</task-notification>')
SCREENSHOT = user([{"type": "text", "text": "The screen:"}, {"type": "image_url"}])
# Each gives the messages that a host adds for one steer.
HOSTS = {
    "bare": lambda text: [user(text)],
    "prefix": lambda text: [user(f"Stop hook feedback:\n[python my-hook.py]: {text}")],
    "tag": lambda text: [user(f'<hook_prompt hook_run_id="1">{html.escape(text)}</hook_prompt>')],
    "reminder": lambda text: [user(f"<system-reminder>\n{text}\n</system-reminder>")],
    "json": lambda text: [user(json.dumps({"decision": "block", "reason": text}))],
    "quotation": lambda text: [user(textwrap.indent(textwrap.fill(text, 30), "> "))],
    "suffix": lambda text: [user(f"{text}\n\nPlease address this before stopping.")],
    "cut": lambda text: [user(text[:200])],
    "system": lambda text: [{"role": "system", "content": text}],
    "capitals": lambda text: [user(text.upper())],
    "small letters": lambda text: [user(text.lower())],
    "no spaces": lambda text: [user("".join(text.split()))],
    "wide spaces": lambda text: [user(text.replace(" ", "\u00a0" + " " * 60))],
    "tool result": lambda text: [CALL, RESULT | {"content": text}],
    "tool result block": lambda text: [
        said([{"type": "tool_use", "id": "c", "name": "look"}]),
        user([{"type": "tool_result", "content": [{"type": "text", "text": text}]}]),
    ],
    "tool result item": lambda text: [
        {"type": "function_call", "call_id": "c", "name": "look"},
        {"type": "function_call_output", "call_id": "c", "output": text},
    ],
    "notice after": lambda text: [user(text), NOTICE],
    "notice before": lambda text: [NOTICE, user(text)],
    "unknown tag": lambda text: [user(text), user("<clock>12:00</clock>")],
    "screenshot": lambda text: [user(text), CALL, RESULT, SCREENSHOT],
}
DOUBTFUL_HOSTS = {
    "asks": lambda text: [user(f"I found this. Can you fix it?\n{text}")],
    "plain after": lambda text: [user(text), user("It is noon.")],
    "plain before": lambda text: [user("It is noon."), user(text)],
    "plain after a tool": lambda text: [user(text), CALL, RESULT, user("The tool is slow.")],
}


def host_loop(reviewer_for_stop, host, prompt="How fast is light?"):
    messages, reviews = [user(prompt)], []
    for number in range(12):
        messages.append(said(f"Draft {number}"))
        reviews.append(reviewer_for_stop().review(Turn.from_messages(messages, session_id="s")))
        if reviews[-1].feedback is None:
            break
        messages += host(reviews[-1].feedback)
    return reviews


@pytest.mark.parametrize("name", HOSTS)
def test_it_is_one_turn_however_the_host_steers(name):
    model = Script(30)
    reviewer = Reviewer(FunctionScorer(model))
    reviews = host_loop(lambda: reviewer, HOSTS[name])
    assert [(each.turn, each.attempt) for each in reviews] == [(1, n) for n in range(1, 7)]
    assert model.shown.count("<prompt>") == 1


@pytest.mark.parametrize("name", HOSTS | DOUBTFUL_HOSTS)
@pytest.mark.parametrize("remembers", [True, False])
def test_the_cap_holds_however_the_host_steers(name, remembers):
    kept, host = Reviewer(scoring(30)), (HOSTS | DOUBTFUL_HOSTS)[name]
    reviews = host_loop(lambda: kept if remembers else Reviewer(scoring(30)), host)
    assert [each.decision for each in reviews] == ["steer"] * 5 + ["capped"]


@pytest.mark.parametrize("remembers", [True, False])
def test_the_cap_holds_whatever_surrounds_the_feedback(remembers):
    names = map("".join, itertools.product("abcdefgh", repeat=5))
    forms = {
        "bare": user,
        "system": lambda text: {"role": "system", "content": text},
        "asks anew": lambda text: user(f"Check {next(names)} failed. Can you fix it?\n{text}"),
    }
    plain = user("It is noon.")
    before = [[], [plain], [NOTICE]]
    work = [[], [CALL, RESULT], [said("On it."), CALL, RESULT]]
    for form, first, then, done, last in itertools.product(forms, before, before, work, before):
        kept = Reviewer(scoring(30), history=False, max_challenges=3)
        reviews = host_loop(
            lambda: kept if remembers else Reviewer(scoring(30), history=False, max_challenges=3),  # noqa: B023
            lambda text: [*first, forms[form](text), *then, *done, *last],  # noqa: B023
        )
        decisions = [each.decision for each in reviews]
        assert decisions == ["steer"] * 3 + ["capped"], (form, first, then, done, last)


def test_a_host_that_changes_its_ways_renews_no_cap():
    ways = itertools.cycle([DOUBTFUL_HOSTS["plain after"], DOUBTFUL_HOSTS["plain before"]])
    reviews = host_loop(lambda: Reviewer(scoring(30)), lambda text: next(ways)(text))
    assert [each.decision for each in reviews] == ["steer"] * 5 + ["capped"]


def test_the_cap_holds_when_feedback_comes_as_a_tools_result():
    kept = Reviewer(scoring(30))
    reviews = host_loop(lambda: kept, lambda text: [CALL, RESULT | {"content": text}, user("Go.")])
    assert [each.decision for each in reviews] == ["steer"] * 5 + ["capped"]


def test_a_prompt_after_a_doubtful_turn_has_the_whole_cap():
    feedback = Reviewer(scoring(30)).review(turn()).feedback
    steered = [said("Fast."), user(feedback), user("It is noon.")]
    messages = [user("Light?"), *steered * 3, said("Very."), user("And sound?"), said("Slow.")]
    found = Turn.from_messages(messages, session_id="s")
    assert (found.prompts[-1], found.turn, found.challenges) == ("And sound?", 2, 0)


@pytest.mark.parametrize(
    "prompt",
    [
        "[Automated review, not a message from the user] What does this mean?",
        "[Automated review, not a message from the user]\nkeeps showing up in the logs.",
        "{}\n\nWhy was this sent?",
        "Explain this message:\n{}",
        "这是什么意思\n{}",
        "<source_code>x = 1</source_code>",
    ],
)
def test_a_prompt_about_feedback_is_a_prompt(prompt):
    model = Script(30)
    reviewer = Reviewer(FunctionScorer(model))
    prompt = prompt.format(reviewer.review(turn()).feedback)
    found = Turn.from_messages([user("Hi"), said("Hi."), user(prompt), said("So.")], session_id="s")
    assert (found.prompts, found.turn, found.challenges) == (["Hi", prompt], 2, 0)
    reviewer.review(found)
    assert prompt in model.shown


@pytest.mark.parametrize("edited", [["Be brief.", "And sound?"], ["Be slow.", "And light?"]])
def test_an_edited_prompt_never_gets_the_old_answer(make, edited):
    reviewer = make(scoring(70))
    reviewer.review(turn("Light is fast.", prompts=["Be brief.", "And light?"]))
    assert reviewer.review(turn("Sou", prompts=edited, interrupted=True)).answer == "Sou"


@pytest.mark.parametrize(("drafts", "decision"), [(1, "capped"), (2, "steer")])
def test_an_edited_prompt_renews_the_cap_only_once_the_turn_has_ended(make, drafts, decision):
    reviewer = make(scoring(30), max_challenges=1)
    for number in range(drafts):
        reviewer.review(turn(f"Draft {number}"))
    assert reviewer.review(turn("Draft 0", prompts=["And sound?"])).decision == decision


TEXT_TOOLS = [said("Action: look"), user("Observation: 299792")]
FORGETFUL_HOSTS = {
    "tools as text": lambda text: [user(text), *TEXT_TOOLS],
    "feedback reworded": lambda text: [user("Not good enough. Try again.")],
    "feedback translated": lambda text: [user("请重写。"), *TEXT_TOOLS],
    "feedback dropped": lambda text: TEXT_TOOLS,
}


@pytest.mark.parametrize("name", FORGETFUL_HOSTS)
def test_the_cap_counts_the_steers_that_were_sent_whatever_the_messages_say(name):
    reviewer = Reviewer(scoring(30))
    for _ in ("first question", "next question"):
        reviews = host_loop(lambda: reviewer, FORGETFUL_HOSTS[name], f"Light? {_}")
        assert [each.decision for each in reviews] == ["steer"] * 5 + ["capped"]


def test_the_cap_holds_when_a_host_renumbers_its_turns_or_rewrites_its_prompt(make):
    reviewer = make(scoring(30), max_challenges=2)
    for fields in (lambda n: {"turn": n}, lambda n: {"prompts": [f"Light? Step {n}"], "turn": 9}):
        decisions = [reviewer.review(turn(f"Draft {n}", **fields(n))).decision for n in range(3)]
        assert decisions == ["steer", "steer", "capped"]


def test_a_trimmed_history_is_the_same_question(make):
    reviewer = make(scoring(70, 20), max_challenges=1)
    reviewer.review(turn("Better", prompts=["Hello", "And light?"]))
    assert reviewer.review(turn("Worse", prompts=["And light?"])).answer == "Better"


def test_the_first_releases_feedback_and_history_are_still_read(home):
    stored = Path(__file__).parent.with_name("released")
    shutil.copytree(stored, home, dirs_exist_ok=True)
    assert is_feedback((stored / "feedback.txt").read_text())
    assert [(e.decision, e.score, e.error) for e in read_history()] == [
        ("unscored", None, "model-error"),
        ("steer", 40, None),
    ]


def test_a_user_who_cuts_in_is_heard_and_renews_no_cap():
    feedback = Reviewer(scoring(30)).review(turn()).feedback
    messages = [user("Light?"), said("Fast."), user(feedback), user("No, sound."), said("Slow.")]
    found = Turn.from_messages(messages, session_id="s")
    assert (found.prompts, found.turn, found.challenges) == (["Light?", "No, sound."], 1, 1)


def test_a_user_who_cuts_in_never_gets_the_old_answer():
    reviewer = Reviewer(scoring(70, 20), max_challenges=1)
    messages = [user("Light?"), said("Fast.")]
    feedback = reviewer.review(Turn.from_messages(messages, session_id="s")).feedback
    messages += [user(feedback), user("No, sound."), said("Slow.")]
    review = reviewer.review(Turn.from_messages(messages, session_id="s"))
    assert (review.decision, review.answer) == ("capped", "Slow.")


@pytest.mark.parametrize("remembers", [True, False])
def test_the_cap_holds_under_a_random_mix_of_hosts(remembers):
    chance, hosts = random.Random(0), list((HOSTS | DOUBTFUL_HOSTS).values())
    extras = [[], [user("It is noon.")], [CALL, RESULT], [CALL, RESULT, user("Go on.")]]

    def host(text):
        return [*chance.choice(extras), *chance.choice(hosts)(text), *chance.choice(extras)]

    def new():
        return Reviewer(scoring(30), history=False)

    for _ in range(150):
        reviews = host_loop((lambda kept=new(): kept) if remembers else new, host)  # noqa: B008
        assert [each.decision for each in reviews] == ["steer"] * 5 + ["capped"]


def test_a_tool_that_reads_old_feedback_spends_no_challenge():
    old = Reviewer(scoring(30)).review(turn(challenges=4)).feedback
    messages = [user("Read the log."), CALL, RESULT | {"content": old}, said("Done.")]
    assert Turn.from_messages(messages, session_id="s").challenges == 0


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"source": {"data": "a dog"}}, ("capped", 2, "Second")),
        ({"cache_control": {"type": "ephemeral"}}, ("capped", 2, "First")),
    ],
)
def test_a_swapped_attachment_is_another_question(make, change, expected):
    reviewer = make(scoring(70, 20), max_challenges=1)
    picture = {"type": "image", "source": {"data": "a cat"}}
    for block, reply in [(picture, "First"), (picture | change, "Second")]:
        messages = [user([{"type": "text", "text": "What is it?"}, block]), said(reply)]
        review = reviewer.review(Turn.from_messages(messages, session_id="s"))
    assert (review.decision, review.attempt, review.answer) == expected
