"""Finding a model, and converting it once however many processes ask."""

import hashlib
import re
import shutil
import sys
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants

from dsh_judgment._errors import failure
from dsh_support.text import one_line

FORMAT = 1
"""Part of each converted folder's name. Raise it whenever `conversion` writes something else."""

_CHECKPOINT_FILES = ["config.json", "tokenizer.json", "model*.safetensors"]
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def converted_model(model: str) -> Path:
    """The converted form of a Hugging Face id or a folder. Once it exists, no network is used."""
    folder = _checkpoint_folder(model)
    # Not under the home folder, so that a test with a temporary one converts nothing again.
    target = Path(constants.HF_ASSETS_CACHE, "dsh-judgment", _cache_name(model, folder))
    try:
        if not target.is_dir():
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{target}.lock"):
                if not target.is_dir():
                    _build(model, folder, target)
    except OSError as error:
        raise failure(
            "not-configured",
            "resolve",
            f"the local model {model!r} cannot be converted into {target.parent}: {error}; "
            "set HF_ASSETS_CACHE to a writable folder with room for it",
        ) from error
    return target


def _checkpoint_folder(model: str) -> Path | None:
    """The folder that `model` names, or None for a Hugging Face id."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder.resolve()
    if not _HUB_ID.fullmatch(model):
        raise failure(
            "not-configured",
            "resolve",
            f"the local model {model!r} is neither a folder nor a Hugging Face id "
            "such as 'google/flan-t5-base'",
        )
    return None


def _cache_name(model: str, folder: Path | None) -> str:
    if folder is None:
        return f"{model.replace('/', '--')}.v{FORMAT}"
    # A folder that is trained again must not get the answers of its earlier weights.
    files = sorted(file for pattern in _CHECKPOINT_FILES for file in folder.glob(pattern))
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return f"{folder.name}-{hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]}.v{FORMAT}"


def _build(model: str, folder: Path | None, target: Path) -> None:
    """The target appears in one rename, so an interrupted conversion is never loaded."""
    from .conversion import UnsupportedModelError, convert, read_architecture

    draft = Path(f"{target}.draft")
    shutil.rmtree(draft, ignore_errors=True)  # left by a process that was killed
    draft.mkdir()
    try:
        if folder is None:
            # The small file first, so that a model of another kind is refused before its weights.
            read_architecture(_download(model, ["config.json"]))
            _tell(f"Fetching {model} from Hugging Face; later runs need no network.")
            folder = _download(model, _CHECKPOINT_FILES)
            _tell(f"Converting it, once, into {target}")
        convert(folder, draft)
        draft.rename(target)
    except UnsupportedModelError as error:
        raise failure(
            "not-configured",
            "resolve",
            f"the local model {model!r} is not a FLAN-T5 checkpoint with config.json, "
            f"tokenizer.json and model.safetensors: {error}",
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _download(model: str, files: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=files))
    except Exception as error:  # the hub passes on the errors of whichever HTTP library it uses
        raise failure(
            "not-configured",
            "resolve",
            f"the local model {model!r} is not a folder and cannot be downloaded from Hugging "
            f"Face; check its name and the network, or name a folder: {one_line(str(error))}",
        ) from error


def _tell(progress: str) -> None:
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled

    if not are_progress_bars_disabled():
        print(progress, file=sys.stderr, flush=True)
