"""Results in the shapes of `contract.d.ts`, which are those that the original's callers read."""

from datetime import UTC, datetime
from typing import Any

from dsh_judgment._answers.documents import error_document, result_document
from dsh_judgment._config.schema import Settings
from dsh_judgment_contract import ConnectionStatus, Health, JudgmentError, Result, Status


def _known(**fields: object) -> dict[str, Any]:
    """What is unknown is left out, since JavaScript's arithmetic reads null as 0."""
    return {name: value for name, value in fields.items() if value is not None}


def _usage(usage: dict[str, Any]) -> dict[str, Any]:
    return _known(estimatedCostUsd=usage.pop("costUsd"), **usage)


def _answer(answer: dict[str, Any]) -> dict[str, Any]:
    if isinstance(answer.get("probabilities"), list):
        answer["probabilities"] = dict(enumerate(answer["probabilities"]))
    return _known(**answer)


def result_shape(result: Result) -> dict[str, Any]:
    document = result_document(result)
    document["answers"] = {name: _answer(each) for name, each in document["answers"].items()}
    document["usage"] = _usage(document["usage"])
    return _known(**document)


def failure_shape(error: JudgmentError) -> dict[str, Any]:
    document = error_document(error)
    document["validation"] = document["validation"] and _known(**document["validation"])
    document["usage"] = document["usage"] and _usage(document["usage"])
    return _known(**document)


def _connection(status: ConnectionStatus, settings: Settings) -> dict[str, Any]:
    return _known(
        **_identity(settings),
        model=status.model,
        credentialRef=settings.credential_ref,
        credentialPresent=status.credential_present,
        verified=status.verified_at is not None,
        verifiedAt=status.verified_at,
    )


def _identity(settings: Settings) -> dict[str, Any]:
    return _known(
        connection=settings.name, protocol=settings.protocol, baseUrl=settings.endpoint or None
    )


def status_shape(
    status: Status, settings: dict[str, Settings], obstacle: JudgmentError | None
) -> dict[str, Any]:
    connections = [_connection(each, settings[name]) for name, each in status.connections.items()]
    purposes = [
        _known(
            purpose=name,
            connection=each.connection,
            usable=each.usable,
            failure=each.error and failure_shape(each.error),
        )
        for name, each in status.purposes.items()
    ]
    return _known(
        configured=obstacle is None,
        remoteVerified=any(each["verified"] for each in connections),
        connections=connections,
        purposes=purposes,
        failure=obstacle and failure_shape(obstacle),
    )


def health_shape(health: Health, settings: Settings) -> dict[str, Any]:
    return _known(
        **_identity(settings),
        ok=health.ok,
        model=health.model,
        latencyMs=health.latency_ms,
        checkedAt=datetime.now(UTC),
        failure=health.error and failure_shape(health.error),
    )
