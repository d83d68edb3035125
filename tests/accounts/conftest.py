import pytest

from .reports import COMMANDS
from .vendor import Vendor, variables


@pytest.fixture(params=list(COMMANDS))
def product(request):
    return request.param


@pytest.fixture
def vendor(serve, monkeypatch):
    """The scripted server, to which the variables point all three packages."""
    vendor = Vendor()
    vendor.server = serve(vendor)
    for name, value in variables(vendor.server.url).items():
        monkeypatch.setenv(name, value)
    return vendor
