"""How well each `rank_by` of "bought together" finds what later Journey baskets hold.

The first 80% of the baskets in time are counted. From each of 5,000 later ones with two or more
products, one product is drawn as the query. A hit is a list of ten that has any of the others.
In the second task one product is hidden, and the scores of all the others' lists are added up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import gce_spark as gce
from benchmarks import datasets

K, BASKETS = 10, 5_000
SETTINGS: list[dict[str, Any]] = [
    {"rank_by": "count"},
    {"rank_by": "confidence"},
    {"rank_by": "lift"},
    {"rank_by": "lift", "min_together": 5},
    {"rank_by": "lift", "min_together": 20},
]

Lists = Mapping[str, Sequence[tuple[str, float]]]


def split_baskets() -> tuple[gce.Counts, list[str], list[list[str]]]:
    """The earlier baskets' counts and best sellers, and the later baskets, each shuffled."""
    rows = datasets.journey()[["basket_id", "product_id", "transaction_timestamp"]]
    rows = rows.drop_duplicates(["basket_id", "product_id"]).astype({"product_id": str})
    times = rows.groupby("basket_id")["transaction_timestamp"].min()
    is_early = rows["basket_id"].map(times) < times.quantile(0.8)
    early, random = rows[is_early], np.random.default_rng(0)
    later = [b for b in rows[~is_early].groupby("basket_id")["product_id"].agg(list) if len(b) > 1]
    drawn = [
        random.permutation(later[at]).tolist() for at in random.permutation(len(later))[:BASKETS]
    ]
    counts = gce.count(early, "product_id", group_by="basket_id", quiet=True)
    return counts, list(early["product_id"].value_counts().index[:200]), drawn


def score(lists: Lists, popular: Sequence[str], baskets: Sequence[Sequence[str]]) -> list[float]:
    """Hits for one product, those outside the ten best sellers, and hits for a whole basket."""
    hits, best_sellers = np.zeros(3), set(popular[:K])
    for first, *others in baskets:
        found = {neighbor for neighbor, _ in lists.get(first, ())}.intersection(others)
        votes: Counter[str] = Counter()
        for product in others:
            votes.update(dict(lists.get(product, ())))
        ranked = [product for product, _ in votes.most_common() if product not in others]
        hits += [bool(found), bool(found - best_sellers), first in ranked[:K]]
    return list(hits / len(baskets))


def score_popularity(popular: Sequence[str], baskets: Sequence[Sequence[str]]) -> list[float]:
    hits = np.zeros(3)
    for first, *others in baskets:
        found = set([product for product in popular if product != first][:K]).intersection(others)
        ranked = [product for product in popular if product not in others]
        hits += [bool(found), bool(found - set(popular[:K])), first in ranked[:K]]
    return list(hits / len(baskets))


def main() -> None:
    counts, popular, baskets = split_baskets()
    line = "{:<44}{:>14.3f}{:>20.3f}{:>16.3f}".format
    print(f"{'hits in ten':<44}{'one product':>14}{'past best sellers':>20}{'whole basket':>16}")
    print(line("popularity", *score_popularity(popular, baskets)), flush=True)
    for settings in SETTINGS:
        found = gce.neighbors(counts, "product_id", k=K, quiet=True, **settings)
        lists: dict[str, list[tuple[str, float]]] = {}
        for value, neighbor, points in found[["value", "neighbor", "score"]].to_numpy():
            lists.setdefault(value, []).append((neighbor, points))
        name = ", ".join(f"{key}={value}" for key, value in settings.items())
        print(line(name, *score(lists, popular, baskets)), flush=True)


if __name__ == "__main__":
    main()
