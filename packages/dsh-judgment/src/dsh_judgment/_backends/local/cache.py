"""Finding a model, and converting it once however many processes ask."""

import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants, try_to_load_from_cache

from dsh_judgment._errors import not_configured
from dsh_support.text import one_line

from .checkpoint import Family, UnsupportedModelError, read_json

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w.-]*)?")
_REVISION_FILE = "revision.txt"


def converted_model(model: str, family: Family) -> Path:
    """The converted form of a Hugging Face id or a folder. Once it exists, no network is used.

    An id may end in `@` and a revision.
    """
    folder = _checkpoint_folder(model, family)
    # Not under the home folder, so that a test with a temporary one converts nothing again.
    root = Path(constants.HF_ASSETS_CACHE, "dsh-judgment")
    target = root / _cache_name(model, family, folder)
    hub_id, _, revision = model.partition("@")
    unpinned = root / _cache_name(hub_id, family, None)
    if folder is None and revision and revision_of(hub_id, unpinned) == revision:
        return unpinned
    try:
        if not target.is_dir():
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{target}.lock"):
                if not target.is_dir():
                    _build(model, family, folder, target)
    except OSError as error:
        raise not_configured(
            f"{family.role} {model!r} cannot be converted into {target.parent}: {error}; "
            "set HF_ASSETS_CACHE to a writable folder with room for it"
        ) from error
    return target


def revision_of(hub_id: str, converted: Path) -> str | None:
    """The commit on Hugging Face that a model was converted from, if that is known."""
    if (converted / _REVISION_FILE).exists():
        return (converted / _REVISION_FILE).read_text("utf-8")
    # A conversion that noted none was made from the download that is in the hub's own cache.
    downloaded = converted.is_dir() and try_to_load_from_cache(hub_id, "config.json")
    return Path(downloaded).parent.name if isinstance(downloaded, str) else None


def _checkpoint_folder(model: str, family: Family) -> Path | None:
    """The folder that `model` names, or None for a Hugging Face id."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder.resolve()
    if not _HUB_ID.fullmatch(model):
        raise not_configured(
            f"{family.role} {model!r} is neither a folder nor a Hugging Face id "
            f"such as {family.example!r}"
        )
    return None


def _cache_name(model: str, family: Family, folder: Path | None) -> str:
    if folder is None:
        return f"{model.replace('/', '--')}.{family.suffix}"
    # A folder that is trained again must not get the answers of its earlier weights.
    files = sorted(file for pattern in family.files for file in folder.glob(pattern))
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return f"{folder.name}-{hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]}.{family.suffix}"


def _build(model: str, family: Family, folder: Path | None, target: Path) -> None:
    """The target appears in one rename, so an interrupted conversion is never loaded."""
    draft = Path(f"{target}.draft")
    shutil.rmtree(draft, ignore_errors=True)  # left by a process that was killed
    draft.mkdir()
    try:
        if folder is None:
            # The small file first, so that a model of another kind is refused before its weights.
            read_json(_download(model, family, ["config.json"]), "config.json", family.architecture)
            _tell(f"Fetching {model} from Hugging Face; later runs need no network.")
            folder = _download(model, family, family.files)
            (draft / _REVISION_FILE).write_text(folder.name, "utf-8")
            _tell(f"Converting it, once, into {target}")
        family.convert(folder, draft)
        for path in draft.iterdir():
            with path.open("rb+") as file:
                os.fsync(file)
        draft.rename(target)
    except UnsupportedModelError as error:
        raise not_configured(
            f"{family.role} {model!r} is not a {family.name} with config.json, "
            f"tokenizer.json and model.safetensors: {error}"
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _download(model: str, family: Family, files: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    hub_id, _, revision = model.partition("@")
    try:
        found = snapshot_download(hub_id, allow_patterns=files, revision=revision or None)
        return Path(found)
    except Exception as error:  # the hub passes on the errors of whichever HTTP library it uses
        raise not_configured(
            f"{family.role} {model!r} is not a folder and cannot be downloaded from Hugging "
            f"Face; check its name and the network, or name a folder: {one_line(str(error))}"
        ) from error


def _tell(progress: str) -> None:
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled

    if not are_progress_bars_disabled():
        print(progress, file=sys.stderr, flush=True)
