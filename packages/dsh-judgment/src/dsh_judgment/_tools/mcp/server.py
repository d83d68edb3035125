"""Three narrow tools over a judge. The calling model reads their docstrings and descriptions."""

from collections.abc import Sequence
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import AfterValidator, BaseModel, Field

from dsh_judgment._questions.builders import choice, likeliest_level, noul, score
from dsh_judgment_contract import (
    MAX_CHOICE_OPTIONS,
    MAX_SCORE_LEVELS,
    MIN_CHOICE_OPTIONS,
    MIN_SCORE_LEVELS,
    AbstainReason,
    AsyncJudge,
    JudgmentError,
    Question,
    Result,
)

from . import SKILL


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


def _distinct(items: Sequence[str]) -> Sequence[str]:
    if len(set(items)) != len(items):
        raise ValueError("an item is listed twice; remove one")
    return items


_Words = Annotated[str, AfterValidator(_filled)]
_Text = Annotated[_Words, Field(description="The text to judge, in full. Not a path or a URL.")]
_Statement = Annotated[_Words, Field(description="One statement about the text.")]
_Prompt = Annotated[_Words, Field(description="What to decide about the text.")]
_Candidates = Annotated[
    list[_Words],
    Field(min_length=MIN_CHOICE_OPTIONS, max_length=MAX_CHOICE_OPTIONS),
    AfterValidator(_distinct),
]
_Levels = Annotated[
    list[_Words],
    Field(
        min_length=MIN_SCORE_LEVELS,
        max_length=MAX_SCORE_LEVELS,
        description="Each level of the scale in words, lowest first.",
    ),
    AfterValidator(_distinct),
]


class _Judged(BaseModel):
    abstained: bool = Field(
        default=False, description="The judge gave no answer. This is not a no."
    )
    reason: AbstainReason | None = Field(default=None, description="Why it abstained.")
    model: str


class Weighed(_Judged, title="Checked"):
    probability: float | None = Field(
        default=None, description="That the claim is true, from 0 to 1."
    )


class Compared(_Judged):
    best: str | None = None
    probabilities: dict[str, float] | None = Field(default=None, description="By candidate.")


class Rated(_Judged):
    likeliest: str | None = None
    value: float | None = Field(default=None, description="The expected level, counted from 0.")
    probabilities: dict[str, float] | None = Field(default=None, description="By level.")


def build_server(client: AsyncJudge, purpose: str | None, connection: str | None) -> MCPServer:
    _front_matter, _, instructions = SKILL.partition("\n---\n")
    server = MCPServer("dsh-judgment", instructions=instructions.strip(), log_level="WARNING")
    # Open-world, because the text goes to whichever server the connection names.
    hints = ToolAnnotations(read_only_hint=True, open_world_hint=True)

    def purpose_of(tool: str) -> str | None:
        if purpose is not None or connection is not None:
            return purpose
        defined = client.status().purposes
        return next((name for name in (f"mcp.{tool}", "mcp") if name in defined), None)

    async def ask(tool: str, text: str, question: Question) -> Result:
        tags = {"via": "mcp", "tool": tool}
        try:
            return await client.ask(
                text,
                {tool: question},
                purpose=purpose_of(tool),
                connection=connection,
                attribution=tags,
            )
        except JudgmentError as error:
            advice = "may help" if error.retryable else "with the same input will not help now"
            raise ToolError(f"{error.code}: {error}. Calling again {advice}.") from error

    async def check(text: _Text, claim: _Statement) -> Weighed:
        """Is this claim true of this text? Returns a separate judge model's probability."""
        question = noul(claim)
        result = await ask("check", text, question)
        answer = result.answer(question)
        if answer.kind == "abstain":
            return Weighed(abstained=True, reason=answer.reason, model=result.model)
        return Weighed(probability=answer.probability, model=result.model)

    async def compare(text: _Text, question: _Prompt, candidates: _Candidates) -> Compared:
        """Which candidate fits this text best? Returns it, and each candidate's probability."""
        asked = choice(question, candidates)
        result = await ask("compare", text, asked)
        answer = result.answer(asked)
        if answer.kind == "abstain":
            return Compared(abstained=True, reason=answer.reason, model=result.model)
        return Compared(
            best=answer.option_id, probabilities=dict(answer.probabilities), model=result.model
        )

    async def judge(text: _Text, question: _Prompt, levels: _Levels) -> Rated:
        """Rate this text on a scale. Returns the likeliest level, and each level's probability."""
        asked = score(question, levels)
        result = await ask("judge", text, asked)
        answer = result.answer(asked)
        if answer.kind == "abstain":
            return Rated(abstained=True, reason=answer.reason, model=result.model)
        return Rated(
            likeliest=levels[likeliest_level(answer)],
            value=answer.value,
            probabilities=dict(zip(levels, answer.probabilities, strict=True)),
            model=result.model,
        )

    for tool in (check, compare, judge):
        server.add_tool(tool, annotations=hints)
    return server
