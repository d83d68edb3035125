"""The JSON API and the page. Starlette and Jinja are loaded only when an app is made."""

from dsh_reviewer._settings.schema import HostSettings
from dsh_support.extras import needs
from dsh_support.files import StrPath, home_folder
from dsh_support.loopback import App, Token

DEFAULT_PORT = 3987


def create_app(*, home: StrPath | None = None, token: str | None = None) -> App:
    """Make the ASGI app behind `dsh-reviewer serve`. It answers only requests to loopback.

    Args:
        home: The folder of the settings and the history. By default it is `$DSH_HOME`.
        token: The bearer token that a request needs to change the review model. Without one,
            no request can change it.

    Raises:
        SettingsError: The settings file is broken.
    """
    return hosted_app(home, Token(token), HostSettings())


def hosted_app(home: StrPath | None, token: Token, host: HostSettings) -> App:
    with needs("The reviewer's server", "starlette", "jinja2", "uvicorn"):
        from .api import reviewer_app

    return reviewer_app(home_folder(home), token, host)
