"""Estimate what training needs, and refuse before it is collected if that cannot fit."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec

from gce_spark._core.machine import free_memory
from gce_spark._settings import Training
from gce_spark.errors import SettingsError

_GB = 1e9
# Bytes for each pair, and float32 tables of nodes by hidden width, at the peak. They were read
# off benchmarks/training.py, with a margin.
_HOST_PAIR_BYTES, _GPU_PAIR_BYTES = 64, 32
_SPECTRAL_TABLES, _DIFFPOOL_TABLES = 8, 20
_NODE_BYTES = 200


def hidden_width(settings: Training, columns: Sequence[str]) -> int:
    """Twice the output: every column takes its own principal components of the same table."""
    return settings.hidden or max(16, 2 * max(settings.dims(columns)))


def estimate(nodes: int, pairs: int, hidden: int, method: str, on_gpu: bool) -> tuple[int, int]:
    """Bytes on the driver and on the GPU."""
    table = 4 * nodes * hidden
    tables = _DIFFPOOL_TABLES if method == "diffpool" and not on_gpu else _SPECTRAL_TABLES
    host = pairs * _HOST_PAIR_BYTES + nodes * _NODE_BYTES + tables * table
    return host, pairs * _GPU_PAIR_BYTES + _DIFFPOOL_TABLES * table if on_gpu else 0


def check_memory(settings: Training, columns: Sequence[str], nodes: int, pairs: int) -> None:
    free_gpu = _free_gpu(settings)
    hidden = hidden_width(settings, columns)
    host, gpu = estimate(nodes, pairs, hidden, settings.method, free_gpu is not None)
    free = settings.memory_limit * _GB if settings.memory_limit else free_memory()
    for place, need, have, mend in (
        ("driver", host, free, "give the driver more memory (memory_limit overrides this check)"),
        ("GPU", gpu, free_gpu or 0, "set device to 'cpu'"),
    ):
        if need > have:
            raise SettingsError(
                f"Training on {nodes:,} values and about {pairs:,} pairs needs about "
                f"{need / _GB:.2f} GB of {place} memory, and {have / _GB:.2f} GB is to be had. "
                f"Lower max_values, max_pairs or dim, or {mend}."
            )


def _free_gpu(settings: Training) -> int | None:
    if settings.method != "diffpool" or settings.device == "cpu" or not find_spec("torch"):
        return None
    import torch

    return torch.cuda.mem_get_info()[0] if torch.cuda.is_available() else None
