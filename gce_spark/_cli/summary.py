"""What commands print: their results, and the few lines that end a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from gce_spark._host.messages import printable
from gce_spark._values import names


def summary(report: Mapping[str, Any]) -> str:
    return "".join(f"{name:<16}{text}\n" for name, text in _lines(report))


def _lines(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "rows" in report:
        yield "rows", f"{report['rows']:,}"
    for key in ("values", "added"):
        if key in report:
            yield key, names.listing([f"{name} {n:,}" for name, n in report[key].items()])
    if report.get("pairs"):
        share = report["dropped_share"]
        pruned = f" (pruning dropped {share:.1%} of the count)" if share else ""
        yield "pairs", f"{report['pairs']:,}{pruned}"
    if "statistics" in report:
        groups = report["statistics"]["groups"]
        best = sorted(groups, key=lambda group: -group["signal"])[:3]
        strongest = ", ".join(f"{'*'.join(g['columns'])} {g['signal']:.1%}" for g in best)
        cells = sum(group["cells"] for group in groups)
        yield "statistics", f"{len(groups)} groups, {cells:,} cells; most signal in {strongest}"
    if temporal := report.get("temporal"):
        cells = sum(group["cells"] for group in temporal["groups"])
        span = f"from {temporal['first']} to {temporal['last']}"
        yield "temporal", f"{len(temporal['groups'])} groups, {cells:,} cells, {span}"
    if affinity := report.get("affinity"):
        gains = [f"{'*'.join(p['columns'])} gains {p['gain']:.1%}" for p in affinity["pairs"]]
        yield "affinity", ", ".join(gains) or "no pair helps"
    training = report.get("training", {})
    if "reconstruction" in training:
        yield "reconstruction", f"{training['reconstruction']:.1%}, on {training['device']}"
    if "output" in report and not report["output"]["skipped"]:
        for kind in ("missing", "rare", "unseen"):
            rates = report["output"]["rates"].items()
            found = [f"{name} {_percent(rate[kind])}" for name, rate in rates if rate[kind]]
            yield kind, names.listing(found) or "none"
    if report["seconds"] and "evaluation" not in report:
        yield "time", ", ".join(f"{name} {s:.1f} s" for name, s in report["seconds"].items())
    if "counts" in report:
        yield "counts", report["counts"]["path"]
    if model := report.get("model"):
        yield "model", f"{model['path']} (width {model['width']:,}, id {model['id'][:12]})"
    if output := report.get("output"):
        written = f"version {output['version']}, {output['rows']:,} rows"
        outcome = "skipped: it was written already" if output["skipped"] else written
        yield "output", f"{output['table']} ({outcome})"
    for name, step in (("read engine", report.get("counting")), ("write engine", output)):
        if step and step["engine"]:
            why = f", since {step['engine_reason']}" if step["engine_reason"] else ""
            yield name, f"{step['engine']}{why}"
    if "verdict" in report:
        yield "verdict", report["verdict"]
    if "exported" in report:
        yield "output", report["exported"]


def _percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else "<0.01%"


def show(text: object) -> None:
    print(printable(str(text)))
