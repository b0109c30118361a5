"""Fingerprints of counted rows, the same in whichever form and order the rows come.

Each is a sum of hashes, so that of several batches is the sum of theirs. A regression's labels are
the exception.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

from gce_spark._counts.record import CountsRecord
from gce_spark._values.hashing import Hashes, key_hashes, mix_hashes
from gce_spark._values.keys import as_list, usual_spellings
from gce_spark._values.vocabulary import Vocabulary

_DIGITS, _MODULUS = 16, 2**64
_PAIRS_AT_ONCE = 1 << 20


def fingerprint_values(counts: CountsRecord, *, with_pairs: bool) -> str:
    nodes = np.concatenate(list(map(node_hashes, counts.vocabularies)))
    total = weighted_sum(nodes, np.concatenate([v.counts for v in counts.vocabularies]))
    for start in range(0, counts.pairs.size if with_pairs else 0, _PAIRS_AT_ONCE):
        pairs = counts.pairs.take(slice(start, start + _PAIRS_AT_ONCE))
        total += weighted_sum(nodes[pairs.first] * nodes[pairs.second], pairs.counts)
    return to_text(total)


def is_among(fingerprint: str, earlier: Sequence[str]) -> bool:
    """Whether it is that of one earlier batch, or of several that followed each other."""
    running = list(accumulate(_numbers(earlier), initial=0))
    ends = {total % _MODULUS for total in running[1:]}
    return any((start + int(fingerprint, 16)) % _MODULUS in ends for start in running[:-1])


def is_total(fingerprint: str, earlier: Sequence[str]) -> bool:
    return all(len(text) == _DIGITS for text in earlier) and fingerprint == to_text(
        sum(_numbers(earlier))
    )


def _numbers(fingerprints: Iterable[str]) -> list[int]:
    """Format 1 kept hashes of other lengths in the same lists."""
    return [int(text, 16) for text in fingerprints if len(text) == _DIGITS]


def node_hashes(vocabulary: Vocabulary) -> Hashes:
    hashes = key_hashes(usual_spellings(as_list(vocabulary.keys)))
    is_rare = np.arange(len(vocabulary)) == vocabulary.rare
    return mix_hashes([key_hashes([vocabulary.name.lower()]), hashes, is_rare.astype(np.uint8)])


def weighted_sum(hashes: Hashes, counts: np.ndarray) -> int:
    return int(hashes @ counts.astype(np.uint64))


def to_text(total: int) -> str:
    return f"{total % _MODULUS:0{_DIGITS}x}"
