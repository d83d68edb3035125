"""Installing each product's plugin in a profile, without the harness."""

import json
import threading
from concurrent.futures import Future
from importlib import import_module

import pytest
from click.testing import CliRunner

from dsh_support.plugins.bridge import Bridge
from tests.relay import Relay, install, python_side

ORIGINALS = {"reviewer": "dsh-answer-reviewer", "judgment": "dsh-judgment", "policy": "dsh-policy"}
OWN = {"name": "我的", "dsh": {"profile": {"bundles": ["base", "theirs"]}, "more": 1}}


@pytest.fixture(params=ORIGINALS)
def product(request, monkeypatch):
    monkeypatch.setenv("REVIEWER_HTTP", "0")
    return request.param


@pytest.fixture
def main(product):
    return import_module(f"dsh_{product}._cli").main


@pytest.fixture
def web(home):
    (folder := home / "profiles/web").mkdir(parents=True)
    return folder


def dsh(main, *arguments):
    return CliRunner().invoke(main, ["dsh", *arguments])


def bundles(folder):
    return json.loads((folder / "package.json").read_bytes())["dsh"]["profile"]["bundles"]


def test_a_new_profile_gets_the_harnesss_own_bundles_and_a_whole_package(main, product, home):
    install(main, home, "sdk")
    name, folder = f"dsh-{product}-py", home / "profiles/sdk"
    assert bundles(folder) == ["@deepseek-ai/dsh-base", "@deepseek-ai/dsh-sdk-app", name]
    assert "nodeLinker: hoisted" in (folder / "pnpm-workspace.yaml").read_text()
    assert json.loads((folder / "cordis.patch.yml").read_bytes()) == []
    package = folder / "node_modules" / name
    manifest = json.loads((package / "package.json").read_bytes())
    exported = (e if isinstance(e, str) else e["types"] for e in manifest["exports"].values())
    for path in (*exported, manifest["dsh"]["bundle"]["patch"], "host.mjs", "relay.mjs"):
        assert (package / path).is_file()
    assert not [path for path in (package, *package.iterdir()) if path.is_symlink()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_installing_can_be_repeated_and_undone_and_keeps_the_rest(main, product, web, encoding):
    (web / "package.json").write_text(json.dumps(OWN, indent=4), encoding, newline="\r\n")
    (web / "cordis.patch.yml").write_text(patch := "# Mine\n- {id: x, config: !!js y}\n")
    (web / "node_modules/theirs").mkdir(parents=True)
    for _ in range(2):
        assert "Restart dsh" in dsh(main, "install").output
        assert bundles(web) == ["base", "theirs", f"dsh-{product}-py"]
    assert "Removed" in dsh(main, "uninstall").output
    assert "is not in" in dsh(main, "uninstall").output
    assert json.loads((web / "package.json").read_bytes()) == OWN
    assert [path.name for path in (web / "node_modules").iterdir()] == ["theirs"]
    assert (web / "cordis.patch.yml").read_text() == patch


@pytest.mark.parametrize(
    ("manifest", "profile", "cause"),
    [
        ("{oops", "web", "is not JSON"),
        ("[]", "web", "dsh.profile.bundles"),
        ('{"dsh": {"profile": {"bundles": ["ORIGINAL"]}}}', "web", "does the same job"),
        ("{}", "wbe", "no profile 'wbe'"),
        ("{}", "../web", "no profile's name"),
    ],
)
def test_what_stands_in_the_way_is_named_and_nothing_changes(
    main, product, web, manifest, profile, cause
):
    (web / "package.json").write_text(text := manifest.replace("ORIGINAL", ORIGINALS[product]))
    done = dsh(main, "install", "--profile", profile)
    assert (done.exit_code, cause in done.stderr) == (1, True)
    assert [path.read_text() for path in web.iterdir()] == [text]


def test_the_spare_copy_stays_while_any_profile_lists_the_plugin(main, product, home):
    spare = home / f"profiles/node_modules/dsh-{product}-py"
    for profile in ("web", "sdk"):
        install(main, home, profile)
    dsh(main, "uninstall", "--profile", "sdk")
    assert (spare / "index.mjs").is_file()
    dsh(main, "uninstall")
    assert not spare.exists()


def test_uninstalling_from_an_empty_home_writes_nothing(main, home):
    assert dsh(main, "uninstall").exit_code == 0
    assert not list(home.iterdir())


def test_a_copy_from_another_version_is_told_so(main, home):
    with python_side(install(main, home), edition="older") as relay:
        assert "dsh install` again" in relay.process.stderr.readline()
        assert "install the plugin again" in relay.call("forgotten", {})["fault"]


def test_a_handler_that_blocks_does_not_keep_the_bridge_from_closing(monkeypatch):
    monkeypatch.setattr("dsh_support.plugins.bridge._CLOSING_S", 0.05)
    entered, closed, saw_it_close = threading.Event(), threading.Event(), Future()

    async def block(_):
        entered.set()
        saw_it_close.set_result(closed.wait(30))

    with Bridge({"block": block}) as bridge, Relay(bridge.address).open("block", {}):
        assert entered.wait(30)
    closed.set()
    assert saw_it_close.result(30)
