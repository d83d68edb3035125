"""A model as a folder: `judge.json`, the one safetensors file that it names, and the thresholds.

The weights and thresholds are written under names of their own, and then `judge.json` is replaced
in one step. No earlier file is touched before that, so even a kill leaves one model whole.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import safetensors.numpy

from dsh_judgment._answers.thresholds import Threshold, Thresholds
from dsh_judgment._config.fitted import MANIFEST, NAME_PREFIX, THRESHOLDS, staged_thresholds
from dsh_judgment._errors import not_configured
from dsh_judgment._questions.checks import Checked
from dsh_judgment._questions.content import encode
from dsh_support.files import decode_text, write_atomically

from .conversion import Directions
from .familiarity import Familiarity
from .model import Head, Model, Neighbours, Weights
from .ngrams import Ngrams
from .windows import WHOLE_TOKENS, Columns

VERSION = 2


class _Versioned(msgspec.Struct):
    version: int


class _Manifest(_Versioned, rename="camel", omit_defaults=True, kw_only=True):
    """What version 1 lacks has a default and is then omitted, so that its names still hold."""

    name: str
    encoder: str
    encoder_revision: str | None = None
    encoder_usage: Directions
    questions: dict[str, Checked]
    window_floor: float
    state_floor: float
    lone_floor: float
    most_windows: int | msgspec.UnsetType | None = msgspec.UNSET
    """Version 1 has this in place of `most_tokens`."""
    most_tokens: int | None = None
    columns: tuple[str, ...] = ()
    optional_columns: tuple[str, ...] = ()
    likeness_percentiles: tuple[float, ...] = ()
    likeness_rows: int = 0
    thresholds_sha256: str = ""
    """So a fit that changes only the thresholds has a new name, and services take them up."""
    weights_sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]

    def weights_file(self) -> str:
        return f"weights-{self.weights_sha256[:16]}.safetensors"

    def true_name(self) -> str:
        """A digest of all that decides an answer, which where the encoder is kept does not."""
        unplaced = msgspec.structs.replace(self, name="", encoder="", encoder_revision=None)
        content = msgspec.json.encode(unplaced)
        return f"{NAME_PREFIX}{hashlib.sha256(content).hexdigest()[:16]}"


def save(folder: Path, model: Model, precision: float, assured: Mapping[str, Threshold]) -> str:
    """Returns the model's name. Other files in the folder are left alone. Raises `OSError`."""
    new, weights = _pack(model, encode([precision, assured]))
    earlier = _manifest_if_whole(folder)
    try:
        write_atomically(folder / new.weights_file(), weights)
        Thresholds(new.name, precision, assured).save(staged_thresholds(folder, new.name))
        write_atomically(folder / MANIFEST, msgspec.json.format(msgspec.json.encode(new)) + b"\n")
    finally:
        # Whichever model the folder now names keeps its files, and the other loses its own.
        now = _manifest_if_whole(folder)
        for manifest in filter(None, (earlier, new)):
            staged = staged_thresholds(folder, manifest.name)
            if now and manifest.name == now.name:
                with suppress(FileNotFoundError):
                    staged.replace(folder / THRESHOLDS)
            staged.unlink(missing_ok=True)
            if now and manifest.weights_file() != now.weights_file():
                (folder / manifest.weights_file()).unlink(missing_ok=True)
    return new.name


def _pack(model: Model, thresholds: bytes) -> tuple[_Manifest, bytes]:
    tensors = {
        "ngrams.buckets": model.ngrams.buckets,
        "ngrams.rarity": model.ngrams.rarity,
        "examples": model.familiarity.examples.astype(np.float16),
    }
    for number, head in enumerate(model.heads.values()):
        for part, values in (head.weights._asdict() | head.neighbours._asdict()).items():
            tensors[f"heads.{number}.{part}"] = np.ascontiguousarray(values)
    weights = safetensors.numpy.save(tensors)
    manifest = _Manifest(
        version=VERSION,
        name="",
        encoder=model.encoder,
        encoder_revision=model.revision,
        encoder_usage=model.usage,
        questions={name: head.question for name, head in model.heads.items()},
        window_floor=model.familiarity.window_floor,
        state_floor=model.familiarity.state_floor,
        lone_floor=model.familiarity.lone_floor,
        most_tokens=model.most_tokens,
        columns=tuple(model.columns.names),
        optional_columns=tuple(model.columns.optional),
        likeness_percentiles=tuple(model.familiarity.percentiles),
        likeness_rows=model.familiarity.row_count,
        thresholds_sha256=hashlib.sha256(thresholds).hexdigest(),
        weights_sha256=hashlib.sha256(weights).hexdigest(),
    )
    manifest.name = manifest.true_name()
    return manifest, weights


def check_destination(folder: Path) -> None:
    """Raises `OSError` now for what would fail, or overwrite a stranger's file, after the fit."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise OSError(f"{nearest} is a file or read-only; choose another folder for the judge")
    if not (_manifest_if_whole(folder) or any(folder.glob("weights-*.safetensors"))):
        for name in (MANIFEST, THRESHOLDS):
            if (folder / name).exists():
                raise FileExistsError(
                    f"{folder / name} is no part of a fitted judge, and would be overwritten; "
                    "choose another folder"
                )


def load(folder: Path) -> tuple[str, Model]:
    """The model's name, and the model. Raises `JudgmentError`."""
    try:
        manifest = _read_manifest(folder)
        try:
            return manifest.name, _read_model(folder, manifest)
        except FileNotFoundError:  # a new fit may have been saved between the two reads
            manifest = _read_manifest(folder)
            return manifest.name, _read_model(folder, manifest)
    except (OSError, ValueError) as error:
        raise not_configured(
            f"the fitted judge in {folder} cannot be loaded: {error}; "
            "name a folder that `fit` wrote, copied whole, or fit again"
        ) from error


def _manifest_if_whole(folder: Path) -> _Manifest | None:
    with suppress(OSError, ValueError):
        return _read_manifest(folder)
    return None


def _read_manifest(folder: Path) -> _Manifest:
    text = decode_text((folder / MANIFEST).read_bytes())
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) not in (1, VERSION):
            raise ValueError(f"its format is version {version}, which this release cannot read")
        manifest = msgspec.json.decode(text, type=_Manifest)
    except msgspec.DecodeError as error:
        raise ValueError(f"{MANIFEST} is damaged ({error})") from error
    if manifest.name != manifest.true_name():
        raise ValueError(f"{MANIFEST} has been changed since fitting")
    return manifest


def _read_model(folder: Path, manifest: _Manifest) -> Model:
    weights = (folder / manifest.weights_file()).read_bytes()
    if hashlib.sha256(weights).hexdigest() != manifest.weights_sha256:
        raise ValueError(f"{manifest.weights_file()} is damaged")
    tensors = safetensors.numpy.load(weights)
    heads = {
        name: Head(
            question,
            Weights(*(tensors[f"heads.{number}.{part}"] for part in Weights._fields)),
            Neighbours(*(tensors[f"heads.{number}.{part}"] for part in Neighbours._fields)),
        )
        for number, (name, question) in enumerate(manifest.questions.items())
    }
    familiarity = Familiarity(
        tensors["examples"].astype(np.float32),
        manifest.window_floor,
        manifest.state_floor,
        manifest.lone_floor,
        manifest.likeness_percentiles,
        manifest.likeness_rows,
    )
    return Model(
        manifest.encoder,
        manifest.encoder_revision,
        manifest.encoder_usage,
        Columns(manifest.columns, manifest.optional_columns),
        Ngrams(tensors["ngrams.buckets"], tensors["ngrams.rarity"]),
        familiarity,
        heads,
        WHOLE_TOKENS * manifest.most_windows if manifest.most_windows else manifest.most_tokens,
    )
