"""What a model remembers of the values that `extend` has seen, and not yet given a vector."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gce_spark._counts.pairs import NO_PAIRS, Pairs
from gce_spark._values.vocabulary import Ints, text_array


class Backlog(NamedTuple):
    """One column's waiting values, the most recently seen first."""

    values: pa.Array
    counts: Ints
    edges: Pairs  # from a value's place here to the model's nodes that it has been seen with


NO_BACKLOG = Backlog(text_array([]), np.zeros(0, np.int64), NO_PAIRS)
