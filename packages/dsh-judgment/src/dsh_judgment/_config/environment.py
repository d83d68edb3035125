"""A preset that takes a vendor's key takes its URL and model from where the vendor's SDK would."""

import os
import time
from collections.abc import Iterable

from msgspec.structs import replace

from dsh_support.credentials import Credentials
from dsh_support.live import SettingsError
from dsh_support.vendors.urls import shown_url, url_beside_key, url_variables, with_path

from .schema import Settings


def with_environment(settings: Settings, credentials: Credentials) -> Settings:
    """The connection, with the present values of variables such as `OPENAI_BASE_URL`."""
    if (reference := settings.credential_ref) is None:
        return settings
    try:
        if settings.model_variable and (model := credentials.find(settings.model_variable)):
            settings = replace(settings, model=model.reveal())
        if path := settings.followed_path:
            key, insecure = credentials.find(reference), settings.allow_insecure_http
            if root := url_beside_key(reference, key, credentials, allow_insecure_http=insecure):
                url = with_path(root, path)
                if settings.header_references and url != settings.base_url:
                    raise SettingsError(
                        f"connection {settings.name!r} has a secret header, which does not follow "
                        f"{url_variables(reference)[0]} to another address; give it a baseUrl"
                    )
                settings = replace(settings, base_url=url, endpoint=shown_url(url))
    except SettingsError as error:
        return replace(settings, endpoint="", problem=str(error))
    return settings


class Variables:
    """Tells cheaply whether `with_environment` could give another result than it last did."""

    def __init__(self, connections: Iterable[Settings]) -> None:
        followed = [s for s in connections if s.followed_path or s.model_variable]
        self.keys = list({s.credential_ref or "" for s in followed})
        movable = {s.credential_ref or "" for s in followed if s.followed_path}
        models = {s.model_variable for s in followed if s.model_variable}
        self._others = [*models, *(name for key in movable for name in url_variables(key))]

    def stamp(self) -> object:
        """Files are looked at on each call if a key may be in one, and otherwise once a second."""
        keys = list(map(os.environ.get, self.keys))
        if not all(keys):
            return object()
        return keys, list(map(os.environ.get, self._others)), int(time.monotonic())
