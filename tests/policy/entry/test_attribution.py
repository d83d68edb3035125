import httpx2
import pytest

import dsh_policy
from tests.policy.dialects import ANSWER, REFUSAL, stream

HEADER = dsh_policy.ATTRIBUTION_HEADER


def test_the_header_wins_over_the_option_and_the_block_and_is_never_sent(any_rig, dialect):
    with dsh_policy.attributed({"a": "block", "b": "block", "c": "block"}):
        seen = any_rig.post(
            *(stream(dialect, text) for text in (REFUSAL, ANSWER)),
            dialect=dialect,
            attribution={"b": "option", "c": "option"},
            headers={HEADER: "c=a%26b+%E5%AE%A2"},
        )
    (entry,) = dsh_policy.read_decisions()
    expected = {"a": "block", "b": "option", "c": "a&b 客"}
    assert seen.decision.attribution == entry.attribution == expected
    assert [HEADER in request.headers for request in seen.requests] == [False, False]
    assert (entry.wasted.input_tokens, entry.wasted.output_tokens) == (11, 7)
    assert entry.model == seen.decision.model is not None


def test_a_guard_keeps_the_block_that_it_was_made_in():
    with dsh_policy.attributed({"customer": "acme"}):
        chunks = dsh_policy.guard(lambda: [ANSWER])
    assert list(chunks) == [ANSWER]
    assert [entry.attribution for entry in dsh_policy.read_decisions()] == [{"customer": "acme"}]


@pytest.mark.parametrize("bad", [{"customer": 7}, "acme", {"customer": "x" * 9000}])
def test_an_attribution_that_is_not_short_text_is_refused(bad):
    with pytest.raises(ValueError, match="must map text to text"):
        dsh_policy.transport(httpx2.MockTransport(print), attribution=bad)


def test_a_malformed_header_says_how_to_spell_it(rig):
    with pytest.raises(ValueError, match="such as customer=acme"):
        rig.post(stream("chat", ANSWER), headers={HEADER: '{"customer": "acme"}'})
