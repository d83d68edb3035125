"""A class as a batch of questions, and a result as an instance of that class."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Generic, TypeVar, Unpack

from dsh_judgment._answers import results
from dsh_judgment._answers.thresholds import (
    Thresholds,
    certainty,
    check_thresholds,
    is_undecided,
)
from dsh_judgment._client.kinds import AskOptions, check_kind
from dsh_judgment_contract import (
    Answer,
    AsyncJudge,
    Judge,
    JudgmentError,
    Questions,
    Result,
    State,
)

from .classes import inspect_class
from .fields import FormField, form_field

T = TypeVar("T")


class Undecided(Exception):
    """The judge abstained or was not sure enough, and the field's type does not allow None.

    It is no `JudgmentError`, since the judge did not fail.

    Attributes:
        field: The name of the first undecided field.
        result: The judge's whole result, with its probabilities and its cost.
    """

    def __init__(self, message: str, field: str, result: Result) -> None:
        super().__init__(message)
        self.field = field
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.field, self.result)


class Form(Generic[T]):
    """Asks each field of a dataclass, Struct, attrs class or Pydantic model, in one request.

    Making one sends nothing. Threads and tasks can share it, and it pickles if its class does.

    Args:
        cls: The class, each of whose fields has an `Ask` or a description.
        thresholds: Saved thresholds that each answer must meet, besides its field's `at_least`.
            A field that they leave out has only its `at_least`.

    Raises:
        TypeError: A field cannot be asked. The message names it and says why.
        JudgmentError: The thresholds are for other questions.
    """

    def __init__(self, cls: type[T], *, thresholds: Thresholds | None = None) -> None:
        annotations, self._build = inspect_class(cls)
        self._class = cls
        self._fields: list[FormField] = []
        for name, annotation in annotations.items():
            try:
                self._fields.append(form_field(name, annotation))
            except TypeError as error:
                raise TypeError(f"{cls.__name__}.{name}: {error}") from None
        if not self._fields:
            raise TypeError(f"{cls.__name__} has no field to ask about")
        self._questions = {
            name: question for field in self._fields for name, question in field.questions.items()
        }
        self._thresholds = thresholds
        if thresholds is not None:
            check_thresholds(thresholds)
            thresholds.check_questions(self._questions)

    @property
    def questions(self) -> Questions:
        """The batch, by field name. A collection has a question for each member: `field.member`."""
        return self._questions

    def ask(self, judge: Judge, state: State, **options: Unpack[AskOptions]) -> T:
        """Fill in the form for a state, with one request. The keywords are those of `Judge.ask`.

        Raises:
            Undecided: A field is undecided and cannot be None.
            JudgmentError: The judge failed, or is not the model that the thresholds are for.
            TypeError: The judge is asynchronous. Nothing is sent.
        """
        check_kind(judge, False, "`await form.aask(...)`")
        result = judge.ask(state, self._questions, **options)
        return self._fill(result.answers, result)

    async def aask(self, judge: AsyncJudge, state: State, **options: Unpack[AskOptions]) -> T:
        """`ask` for an `AsyncJudge`."""
        check_kind(judge, True, "`form.ask(...)`")
        result = await judge.ask(state, self._questions, **options)
        return self._fill(result.answers, result)

    def read(self, outcome: Result | JudgmentError) -> T:
        """Fill in the form from a result of `questions`.

        Args:
            outcome: The result, which may answer other questions too. An error, such as
                `ask_many` yields, is raised.

        Raises:
            Undecided: A field is undecided and cannot be None.
            ValueError: The result is from other questions, even if they have the same names.
        """
        if isinstance(outcome, JudgmentError):
            raise outcome
        if not hasattr(outcome, "answer"):
            raise TypeError(f"read takes a judge's Result, not a {type(outcome).__name__}")
        # Our own results know their questions by name, which tells two equal questions apart.
        asked = outcome.questions if isinstance(outcome, results.Result) else {}
        answers: dict[str, Answer] = {}
        for name, question in self._questions.items():
            try:
                is_same = asked.get(name) == question
                answers[name] = outcome.answers[name] if is_same else outcome.answer(question)
            except LookupError as error:
                raise ValueError(
                    f"the result does not answer {self._class.__name__}'s question {name!r}; ask "
                    "with this form's `questions`"
                ) from error
        return self._fill(answers, outcome)

    def _fill(self, answers: Mapping[str, Answer], result: Result) -> T:
        saved = self._thresholds.for_result(result) if self._thresholds else {}
        values: dict[str, object] = {}
        for field in self._fields:
            for name in field.questions:
                if is_undecided(answers[name], field.at_least, saved.get(name)):
                    if not field.may_be_none:
                        raise Undecided(self._doubt(name, answers[name]), field.name, result)
                    values[field.name] = None
                    break
            else:
                values[field.name] = field.value(answers)
        instance: T = self._build(values)
        return instance

    def _doubt(self, name: str, answer: Answer) -> str:
        if answer.kind == "abstain":
            why = f"the judge abstained ({answer.reason})"
        else:
            why = f"its answer's probability, {certainty(answer):g}, does not meet its threshold"
        return f"{self._class.__name__}.{name} is undecided: {why}; catch this, or allow None"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), thresholds=self._thresholds), (self._class,)

    def __repr__(self) -> str:
        return f"Form({self._class.__name__})"
