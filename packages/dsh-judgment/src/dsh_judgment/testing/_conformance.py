"""Running every conformance check on a judge, and reporting all that fail."""

from dsh_judgment_contract import AsyncJudge, Judge, JudgmentError
from dsh_support.drivers import Flow, arun, run

from ._checks import checks
from ._promises import BrokenPromiseError
from ._subject import Subject, WrongKindError


class ConformanceError(AssertionError):
    """A judge breaks the contract.

    Attributes:
        failures: What went wrong, by the name of each check that failed.
    """

    def __init__(self, failures: dict[str, str]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        lines = [f"  {name}: {failure}" for name, failure in self.failures.items()]
        return "\n".join(["the judge does not keep the contract", *lines])


def check_judge(judge: Judge, *, purpose: str | None = None, connection: str | None = None) -> None:
    """Check that a judge keeps the contract, with about 15 real asks and one probe.

    Args:
        judge: The judge to check.
        purpose: The purpose to ask under, for a judge with no default connection.
        connection: The connection to ask over, in place of a purpose.

    Raises:
        ConformanceError: If any check fails. It lists them all.
    """
    run(_check_all(Subject(judge, purpose, connection)))


async def acheck_judge(
    judge: AsyncJudge, *, purpose: str | None = None, connection: str | None = None
) -> None:
    """`check_judge` for an `AsyncJudge`, which must also let cancellation through."""
    await arun(_check_all(Subject(judge, purpose, connection)))


def _check_all(subject: Subject) -> Flow[None]:
    failed: dict[str, Exception] = {}
    for name, check in checks():
        try:
            yield from check(subject) or ()
        except WrongKindError:
            raise
        except Exception as error:
            failed[name] = error
    if failed:
        # The first cause keeps its traceback, which leads into the judge's own code.
        first = next(iter(failed.values()))
        raise ConformanceError({name: _worded(error) for name, error in failed.items()}) from first


def _worded(error: Exception) -> str:
    if isinstance(error, BrokenPromiseError):
        return str(error)
    kind = error.code if isinstance(error, JudgmentError) else type(error).__name__
    return f"it raised {kind}: {error}"
