"""Decides which GPU model an unmeasured run had, and which names stand for the same model."""

import re
from collections.abc import Iterable, Sequence

from gpustats.accounting import gpu_models

VENDOR_WORDS = frozenset({"nvidia", "tesla", "amd", "instinct", "geforce"})
MEMORY_SIZE = re.compile(r"(?<![a-z0-9])(\d+)gb?(?![a-z0-9])")
MODEL_NUMBER = re.compile(r"[a-z]*\d\d+")  # such as p100, or the rtx2080 of rtx2080ti


def for_unmeasured(gres_type: str, node_models: Sequence[str]) -> str:
    """Returns the model of GPUs of a GRES type, on a node that held `node_models`; "" if it is unknown."""
    if _model_number(gres_type):
        # The type decides. The node can only give the model's full name.
        node_models = [model for model in node_models if type_fits(gres_type, model)]
    return node_models[0] if len(node_models) == 1 else gres_type


def type_fits(gres_type: str, model: str) -> bool:
    """Returns whether a GRES type, such as a100_80gb, names an exporter's model."""
    type_size = _memory_size(gres_type)
    model_size = _memory_size(model)
    if type_size and model_size and type_size != model_size:
        return False
    known_type = gpu_models.find(gres_type)
    known_model = gpu_models.find(model)
    if known_type and known_model:
        return known_type.family == known_model.family
    number = _model_number(gres_type)
    return bool(number and re.search(rf"{number}(?!\d)", "".join(_words(model))))


class ModelKeys:
    """Gives each model one name, however exporters and GRES types spell it."""

    def __init__(self, exporter_names: Iterable[str]) -> None:
        """Takes the names that exporters have given, oldest first. The first spelling of each stays its key."""
        self._keys: dict[str, str] = {}  # by spelling without vendor and punctuation
        for name in exporter_names:
            self._keys.setdefault(_plain(name), name)
        self.exporter_keys = list(self._keys.values())

    def key(self, name: str) -> str:
        """Returns the exporter's name for a model if exactly one fits, or else the name in a plain spelling."""
        plain = _plain(name)
        if not plain:
            return name.lower()  # unknown, or only a MIG profile
        if plain not in self._keys:
            fitting = [key for key in self.exporter_keys if type_fits(name, key)]
            self._keys[plain] = fitting[0] if len(fitting) == 1 else plain
        return self._keys[plain]

    def matching(self, wanted: str, names: Iterable[str]) -> set[str]:
        """Returns the names under the key `wanted`. If there is no such key, those whose model has its words."""
        keys = {name: self.key(name) for name in names}
        if not wanted or wanted in keys.values():
            return {name for name, key in keys.items() if key == wanted}
        return {
            name
            for name, key in keys.items()
            if gpu_models.names_model(wanted, name) or gpu_models.names_model(wanted, key)
        }


def _words(name: str) -> list[str]:
    words = re.findall(r"[a-z0-9]+", gpu_models.MIG_PROFILE.sub(" ", name.lower()))
    return [word for word in words if word not in VENDOR_WORDS]


def _plain(name: str) -> str:
    """Returns a name without vendor, MIG profile or punctuation, such as a100_sxm4_80gb."""
    return "_".join(_words(name))


def _memory_size(name: str) -> str:
    size = MEMORY_SIZE.search(_plain(name))
    return size[1] if size else ""


def _model_number(gres_type: str) -> str:
    """Returns the part of a type that names a model; "" for a type such as `large` or `1g.10gb`."""
    if model := gpu_models.find(gres_type):
        return "".join(_words(model.family))
    number = MODEL_NUMBER.search(MEMORY_SIZE.sub("", _plain(gres_type)))
    return number[0] if number else ""
