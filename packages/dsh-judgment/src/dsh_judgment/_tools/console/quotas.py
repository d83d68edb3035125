"""Which quotas are refusing calls. A refused call is never sent, so the ledger cannot say."""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from time import time

from dsh_judgment._accounts.quota import Limit, open_counts
from dsh_judgment._client.routes import limits_of
from dsh_judgment._config.checks import CheckedConfig
from dsh_support.credentials import Credentials
from dsh_support.extras import MissingExtraError


def spent_quotas(checked: CheckedConfig, home: Path) -> dict[str, object]:
    """Looking counts as no call. It gives no count, which would pass for the account's own."""
    limits: list[Limit] = []
    for name, connection in checked.connections.items():
        limits += limits_of("connection", name, connection.quota)
    for name, purpose in checked.config.purposes.items():
        limits += limits_of("purpose", name, purpose.quota)
    spent = []
    try:
        if limits:
            with closing(
                open_counts(checked.config.quota_store, home, Credentials(home))
            ) as counts:
                for limit in limits:
                    if wait_s := counts.wait_s(limit):
                        until = datetime.fromtimestamp(round(time() + wait_s), UTC)
                        spent.append({"kind": limit.kind, "name": limit.name, "until": until})
    except (OSError, MissingExtraError) as error:
        return {"spent": [], "error": str(error)}
    return {"spent": spent, "error": None}
