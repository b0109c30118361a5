"""Fingerprints of counted values, the same in whichever form and order the rows come.

Each is a sum of hashes, so that of several batches is the sum of theirs.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from gce_spark._counts.record import CountsRecord
from gce_spark._values.hashing import Hashes, key_hashes, mix_hashes
from gce_spark._values.keys import as_list, usual_spellings
from gce_spark._values.vocabulary import Vocabulary

_DIGITS, _MODULUS = 16, 2**64
_PAIRS_AT_ONCE = 1 << 20


def fingerprint_values(counts: CountsRecord, *, with_pairs: bool) -> str:
    nodes = np.concatenate(list(map(_node_hashes, counts.vocabularies)))
    total = int(nodes @ np.concatenate([v.counts for v in counts.vocabularies]).astype(np.uint64))
    for start in range(0, counts.pairs.size if with_pairs else 0, _PAIRS_AT_ONCE):
        pairs = counts.pairs.take(slice(start, start + _PAIRS_AT_ONCE))
        total += int((nodes[pairs.first] * nodes[pairs.second]) @ pairs.counts.astype(np.uint64))
    return f"{total % _MODULUS:0{_DIGITS}x}"


def is_among(fingerprint: int, earlier: Sequence[int]) -> bool:
    """Whether it is that of one earlier batch, or of several that followed each other."""
    running = list(accumulate(earlier, initial=0))
    ends = {total % _MODULUS for total in running[1:]}
    return any((start + fingerprint) % _MODULUS in ends for start in running[:-1])


def _node_hashes(vocabulary: Vocabulary) -> Hashes:
    hashes = key_hashes(usual_spellings(as_list(vocabulary.keys)))
    is_rare = np.arange(len(vocabulary)) == vocabulary.rare
    return mix_hashes([key_hashes([vocabulary.name.lower()]), hashes, is_rare.astype(np.uint8)])
