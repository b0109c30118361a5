"""Opens pickles of format 1, which name classes by the modules that they had then.

Unpickling `gce_spark._core.model.Model` imports this first, which registers the rest.
"""

from __future__ import annotations

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from gce_spark._api.counts import Counts
from gce_spark._api.model import Model
from gce_spark._counts.pairs import Pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._features.vectors.serving import build_part
from gce_spark._model.record import ModelRecord
from gce_spark._spark.delta.report import WriteReport
from gce_spark._values.vocabulary import Vocabulary


def _become(old: Any, public: type, record: CountsRecord | ModelRecord) -> None:
    old.__class__ = public
    old.__init__(record)


class _Model:
    def __setstate__(self, state: dict[str, Any]) -> None:
        vocabularies = state["_vocabularies"]
        part = build_part(vocabularies, state["_lookup"].matrices)
        rest = (state[key] for key in ("_info", "_groups", "_edges", "_space_id", "_parent"))
        _become(self, Model, ModelRecord(vocabularies, {"vectors": part}, *rest))


class _Counts:
    def __setstate__(self, state: dict[str, Any]) -> None:
        vocabularies = state["_vocabularies"]
        rows = int(vocabularies[0].counts.sum())
        _become(self, Counts, CountsRecord(vocabularies, state["_pairs"], rows, state["_info"]))


_MOVED: dict[str, dict[str, type]] = {
    "counts": {"Counts": _Counts},
    "lookup": {"Lookup": SimpleNamespace},
    "model": {"Model": _Model},
    "pairs": {"Pairs": Pairs},
    "reports": {"WriteReport": WriteReport},
    "vocabulary": {"Vocabulary": Vocabulary},
}
for _name, _classes in _MOVED.items():
    _module = sys.modules[f"{__name__}.{_name}"] = ModuleType(f"{__name__}.{_name}")
    vars(_module).update(_classes)
