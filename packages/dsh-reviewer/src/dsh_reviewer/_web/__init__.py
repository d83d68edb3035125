"""The JSON API and the page. Starlette and Jinja are loaded only when an app is made."""

from dsh_reviewer._settings.schema import HostSettings
from dsh_support.extras import needs
from dsh_support.files import StrPath, home_folder
from dsh_support.loopback import App, Token

DEFAULT_PORT = 3987


def create_app(*, home: StrPath | None = None, token: str | None = None) -> App:
    """The ASGI app behind `dsh-reviewer serve`, to serve or mount on loopback.

    Changing the review model needs `Authorization: Bearer <token>`; with no token, nobody can.
    Raises `SettingsError` if the settings file is broken.
    """
    return hosted_app(home, Token(token), HostSettings())


def hosted_app(home: StrPath | None, token: Token, host: HostSettings) -> App:
    with needs("The reviewer's server", "starlette", "jinja2", "uvicorn"):
        from .api import reviewer_app

    return reviewer_app(home_folder(home), token, host)
