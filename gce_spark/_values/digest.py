"""The id of a model or of counts: a hash of what it holds."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import Vocabulary


def content_id(vocabularies: Iterable[Vocabulary], arrays: Iterable[NDArray[Any]]) -> str:
    """No library's version, and no file format, has a say in it."""
    digest = hashlib.sha256()
    for v in vocabularies:
        described = [v.name, v.has_missing, v.has_rare, as_list(v.values), as_list(v.folded)]
        described += [v.is_bag, v.edges] if v.is_bag or v.edges is not None else []
        digest.update(json.dumps(described).encode())
        digest.update(v.counts.tobytes())
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]
