"""Reading a Hugging Face checkpoint without torch, and saving it as an int8 CTranslate2 model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize
from safetensors.numpy import load_file

T = TypeVar("T")


class UnsupportedModelError(Exception):
    """The checkpoint is incomplete, damaged or of another architecture."""


class Family(NamedTuple):
    """A kind of checkpoint."""

    role: str
    """What messages call the model."""
    name: str
    example: str
    other_files: Sequence[str]
    architecture: type[msgspec.Struct]
    """What its config.json must hold."""
    convert: Callable[[Path, Path], None]
    """From a checkpoint into a folder. Raises `UnsupportedModelError`."""
    suffix: str
    """Ends a converted folder's name. Change it whenever `convert` writes something else."""

    @property
    def files(self) -> list[str]:
        return ["config.json", "tokenizer.json", "model*.safetensors", *self.other_files]


def read_json(checkpoint: Path, name: str, shape: type[T], default: T | None = None) -> T:
    if default is not None and not (checkpoint / name).exists():
        return default
    try:
        return msgspec.json.decode((checkpoint / name).read_bytes(), type=shape)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise UnsupportedModelError(f"{name}: {error}") from error


def read_tokenizer(checkpoint: Path) -> dict[str, Any]:
    """A tokenizer that cuts nothing, and with which no text spells a control token."""
    tokenizer = read_json(checkpoint, "tokenizer.json", dict[str, Any])
    try:
        added = tokenizer["added_tokens"]
        controls = {token["content"] for token in added if token["special"]}
        if isinstance(vocabulary := tokenizer["model"]["vocab"], list):
            for entry in vocabulary:
                if entry[0] in controls:
                    entry[0] += " "  # spaces are replaced before pieces are matched
        words = [token for token in added if not token["special"]]
    except (LookupError, TypeError) as error:
        raise UnsupportedModelError(f"tokenizer.json: {error}") from error
    return tokenizer | {"added_tokens": words, "truncation": None, "padding": None}


def save(spec: Any, tokenizer: dict[str, Any], target: Path) -> None:
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    (target / "tokenizer.json").write_bytes(msgspec.json.encode(tokenizer))


class Tensors:
    def __init__(self, checkpoint: Path) -> None:
        self._tensors: dict[str, NDArray[Any]] = {}
        for file in sorted(checkpoint.glob("model*.safetensors")):
            try:
                self._tensors.update(_read_tensors(file))
            except (SafetensorError, KeyError) as error:
                raise UnsupportedModelError(
                    f"{file.name} is damaged, or does not hold floats ({error})"
                ) from error

    def take(self, *names: str, part: str = "weight") -> NDArray[np.float32]:
        """The named matrices, stacked. Each is handed out once, so memory holds one copy."""
        try:
            parts = [self._tensors.pop(f"{name}.{part}") for name in names]
        except KeyError as error:
            raise UnsupportedModelError(f"the weights {error} are missing") from error
        return np.concatenate(parts, dtype=np.float32)


def _read_tensors(file: Path) -> dict[str, NDArray[Any]]:
    try:
        return load_file(file)
    except TypeError:  # numpy lacks bfloat16, in which T5 is usually fine-tuned
        tensors = {}
        for name, tensor in deserialize(file.read_bytes()):  # type: ignore[no-untyped-call]
            values = np.frombuffer(tensor["data"], {"BF16": "<u2", "F32": "<f4"}[tensor["dtype"]])
            if tensor["dtype"] == "BF16":  # the upper half of a float32
                values = (values.astype(np.uint32) << 16).view(np.float32)
            tensors[name] = values.reshape(tensor["shape"])
        return tensors
