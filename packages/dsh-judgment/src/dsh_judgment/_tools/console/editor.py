"""The edits that the page can make. Each is checked in full before anything is written."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock

from dsh_judgment._config.checks import CheckedConfig, FieldError, check_config
from dsh_judgment._config.presets import PRESETS
from dsh_judgment._config.schema import Connection, Settings
from dsh_support.credentials import DamagedKeyError
from dsh_support.files import make_private_folder
from dsh_support.pages import RefusedError

from .file import Draft, SettingsFile
from .forms import Change, ConnectionForm, PurposeForm, QuotaForm, conflict
from .references import References, origin
from .view import HIDDEN_QUERY, TIED


class Editor:
    """Methods raise `RefusedError`, `SettingsError` and `OSError`."""

    def __init__(self, path: Path, home: Path) -> None:
        self._path = path
        self._home = home

    def save_connection(self, form: ConnectionForm) -> None:
        with self._editing(form) as (file, draft):
            before, old = file.checked, file.checked.connections.get(form.name)
            table = _table(draft, "connections", form)
            _fill_connection(table, form, old)
            if form.make_default:
                draft["defaultConnection"] = form.name
            elif form.new and len(before.connections) == 1:
                # The only connection was the default, and callers count on it.
                draft.setdefault("defaultConnection", next(iter(before.connections)))

            # The reference depends on the address, so the address is settled without one.
            address = {**table, "credentialRef": "", "allowInsecureHttp": True}
            keyless = _check({"connections": {form.name: address}})
            new = keyless.connections[form.name]
            is_same_model = old and (old.protocol, old.model) == (new.protocol, new.model)
            if not is_same_model and (folder := _model_folder(new)):
                # Clients run in other folders, where a relative path would mean something else.
                table["model"] = str(folder)
            if old and _served(old) != _served(new) and not form.keep_tied:
                for key in TIED:
                    table.pop(key, None)
            chosen = keyless.config.connections[form.name].preset
            preset = PRESETS[chosen] if chosen else Connection()
            references = References(before, form.name, self._path, self._home)
            reference = references.choose(form, new, preset)
            if reference != preset.credential_ref:
                table["credentialRef"] = reference or ""
            elif table.get("credentialRef") != reference:
                table.pop("credentialRef", None)
            # The address is sound, so all that can be wrong with it now is plain HTTP.
            _check(draft, blamed={"baseUrl": "allowInsecureHttp"})
            content, unused = file.edited(), references.unused(kept=reference)

            if reference and form.key:
                try:
                    references.credentials.store(reference, form.key)
                except DamagedKeyError as error:
                    raise RefusedError(str(error), "key") from None
            try:
                file.write(content)
            except OSError:
                if reference and form.key and not (old and old.credential_ref == reference):
                    references.credentials.store(reference, None)
                raise
            if unused:
                references.credentials.store(unused, None)

    def delete_connection(self, change: Change) -> None:
        with self._editing(change) as (file, draft):
            name, config = change.name, file.checked.config
            del _holding(draft, "connections", name)[name]
            if users := [key for key, each in config.purposes.items() if each.connection == name]:
                raise conflict("purposes", f"it serves {', '.join(users)}; move or delete those")
            if config.default_connection == name:
                if draft["connections"]:
                    raise conflict("makeDefault", "make another connection the default first")
                del draft["defaultConnection"]
            content = file.edited()
            references = References(file.checked, name, self._path, self._home)
            # First, so that a failure in between leaves no key that the page cannot show.
            if unused := references.unused():
                references.credentials.store(unused, None)
            file.write(content)

    def save_purpose(self, form: PurposeForm) -> None:
        with self._editing(form) as (file, draft):
            if form.connection not in file.checked.connections:
                raise RefusedError("there is no such connection; add it first", "connection")
            _table(draft, "purposes", form)["connection"] = form.connection
            _fill_quota(draft["purposes"][form.name], form)
            _check(draft)
            file.write(file.edited())

    def delete_purpose(self, change: Change) -> None:
        with self._editing(change) as (file, draft):
            del _holding(draft, "purposes", change.name)[change.name]
            file.write(file.edited())

    @contextmanager
    def _editing(self, change: Change) -> Iterator[tuple[SettingsFile, Draft]]:
        # One lock for the home folder, since consoles on different files share its keys.
        make_private_folder(self._home)
        with FileLock(self._home / "judgment-console.lock", mode=0o600):
            file = SettingsFile(self._path)
            if change.revision != file.revision:
                raise conflict("revision", "the settings have changed meanwhile; look again")
            yield file, file.draft


def _table(draft: Draft, section: str, form: QuotaForm) -> Draft:
    tables = draft.setdefault(section, {}) if form.new else _holding(draft, section, form.name)
    if form.new and form.name in tables:
        raise conflict("name", "this name is taken; choose another")
    table: Draft = tables.setdefault(form.name, {})
    return table


def _holding(draft: Draft, section: str, name: str) -> Draft:
    tables: Draft = draft.get(section, {})
    if name not in tables:
        raise RefusedError(f"the {section} include no {name!r}", "name", 404)
    return tables


def _fill_connection(table: Draft, form: ConnectionForm, old: Settings | None) -> None:
    _put(table, "preset", form.preset or None)
    _put(table, "protocol", form.protocol or None)
    _put(table, "baseUrl", _with_query(form.base_url or "", old) or None)
    _put(table, "model", form.model or None)
    _put(table, "timeoutMs", form.timeout_ms)
    if form.allow_insecure_http != table.get("allowInsecureHttp", False):
        _put(table, "allowInsecureHttp", form.allow_insecure_http or None)
    _fill_quota(table, form)


def _fill_quota(table: Draft, form: QuotaForm) -> None:
    quota = table.get("quota", {})
    limits = {"callsPerHour": form.calls_per_hour, "inputTokensPerHour": form.input_tokens_per_hour}
    for key, limit in limits.items():
        # The page shows 0 as a blank, so a blank that comes back is no change to it.
        if (limit or 0) != quota.get(key, 0):
            _put(quota, key, limit)
    _put(table, "quota", quota or None)


def _put(table: Draft, key: str, value: object) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value


def _with_query(url: str, old: Settings | None) -> str:
    """Put back the parameters that the page was not shown, except those that were typed anew."""
    if HIDDEN_QUERY not in url:
        return url
    address, _, query = url.partition("?")
    typed = [each for each in query.split("&") if each and each != HIDDEN_QUERY]
    if HIDDEN_QUERY in "".join([address, *typed]):
        message = f"{HIDDEN_QUERY} stands for the saved query; add to it with &, or delete it"
        raise RefusedError(message, "hiddenQuery")
    saved = []
    with suppress(ValueError):  # The check that follows says what is wrong with the address.
        # Like a key, they stay with their origin.
        if old and origin(address) == origin(old.base_url):
            saved = urlsplit(old.base_url).query.split("&")
    retyped = {each.partition("=")[0] for each in typed}
    kept = [each for each in saved if each and each.partition("=")[0] not in retyped]
    return f"{address}?{'&'.join(kept + typed)}" if kept or typed else address


def _model_folder(settings: Settings) -> Path | None:
    """The folder that a connection's model names, if it names one."""
    if settings.protocol not in ("fitted", "local"):
        return None
    try:
        folder = Path(settings.model).expanduser().absolute()
    except RuntimeError:
        raise RefusedError(f"{settings.model} is in no user's home folder") from None
    is_path = settings.protocol == "fitted" or settings.model.startswith((".", "~"))
    return folder if is_path or folder.is_dir() else None


def _served(settings: Settings) -> object:
    return origin(settings.base_url), settings.model


def _check(draft: Draft, blamed: dict[str, str] | None = None) -> CheckedConfig:
    try:
        return check_config(draft)
    except FieldError as error:
        field = error.field and (blamed or {}).get(error.field, error.field)
        raise RefusedError(str(error), field) from None
    except ValueError as error:
        raise RefusedError(str(error)) from None
