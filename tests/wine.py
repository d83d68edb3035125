"""Runs pytest on conda-forge's Windows Python, under Wine.

    python -m tests.wine [PYTEST ARGUMENT ...]

It needs micromamba, uv, and Debian's wine, wine64 and binutils-mingw-w64-x86-64. Python and the
dependencies are installed once, into the user's cache.
"""

import os
import shutil
import subprocess
import sys
import tomllib

from tests.manual import ROOT
from tests.real.programs import cached

PROGRAMS = ("micromamba", "uv", "wine", "x86_64-w64-mingw32-ld")
# Python 3.12 calls functions that Wine 8 lacks.
PYTHON = "3.11"
# Extensions written in Rust import this one function, which Wine 8 has under an older name.
RANDOM_BYTES = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"


def requirements():
    manifest = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    project, groups = manifest["project"], manifest["dependency-groups"]
    extras = [needs for name, needs in project["optional-dependencies"].items() if name != "dsh"]
    lists = [project["dependencies"], *extras, groups["test"], groups["hosts"]]
    return sorted({need for needs in lists for need in needs})


def wine_environment(folder):
    data = os.environ.get("DSH_TEST_DATA")
    return os.environ | {
        "DSH_TEST_DATA": f"Z:{data}" if data else "",
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        # NumPy needs Microsoft's C runtime. The other two stop Wine offering to download things.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=;mshtml=",
        "PYTHONDONTWRITEBYTECODE": "",
        # Linux's programs cannot be started from Wine, so the tests that need them are skipped.
        "CI": "",
    }


def build(folder):
    def run(*command):
        subprocess.run(command, env=wine_environment(folder), check=True)

    python = folder / "python"
    conda = ["--yes", "--quiet", "--channel=conda-forge", "--platform=win-64"]
    run("micromamba", "create", *conda, f"--prefix={python}", f"python={PYTHON}")
    (exports := folder / "bcryptprimitives.def").write_text(RANDOM_BYTES)
    library = python / "bcryptprimitives.dll"
    run("x86_64-w64-mingw32-ld", "--shared", "--entry=0", "-o", library, exports)
    target = [f"--python-version={PYTHON}", f"--target={python / 'Lib/site-packages'}"]
    run("uv", "pip", "install", "--quiet", "--python-platform=windows", *target, *requirements())
    run("wine", "winecfg", "-v", "win10")


def main():
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        sys.exit(f"{', '.join(missing)} must be on PATH; see docs/internals/checks.md")
    folder = cached("wine", [PYTHON, RANDOM_BYTES, requirements()], build)
    sources = "".join(f"Z:{source}\n" for source in ROOT.resolve().glob("packages/*/src"))
    (folder / "python/Lib/site-packages/checkout.pth").write_text(sources)
    command = ["wine", folder / "python/python.exe", "-m", "pytest", *sys.argv[1:]]
    # Windows's Python cannot start with a Linux file as one of its standard streams.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=wine_environment(folder), **pipes) as pytest:
        while output := pytest.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    sys.exit(pytest.returncode)


if __name__ == "__main__":
    main()
