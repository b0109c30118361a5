"""Estimate what training needs, and refuse before it is collected if that cannot fit."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec

from gce_spark._host.memory import free_memory
from gce_spark._options.groups import Training
from gce_spark._options.kinds import METHODS
from gce_spark.errors import SettingsError

_GB = 1e9
# Bytes for each pair, and float32 tables of nodes by hidden width, at the peak. They were read
# off benchmarks/training.py, with a margin.
_HOST_PAIR_BYTES, _GPU_PAIR_BYTES = 64, 32
_START_TABLES = METHODS["spectral"].tables  # All that the driver holds beside a GPU.
_BANDED_TABLES = 10  # Loss reconstruction keeps autograd's arrays too.
_NODE_BYTES = 200


def hidden_width(settings: Training, columns: Sequence[str]) -> int:
    """Twice the output: every column takes its own principal components of the same table."""
    return settings.hidden or max(16, 2 * max(settings.dims_of(columns)))


def estimate(
    nodes: int, pairs: int, hidden: int, settings: Training, on_gpu: bool
) -> tuple[int, int]:
    """Bytes on the driver and on the GPU."""
    table = 4 * nodes * hidden
    is_banded = settings.entry.pools and settings.by_likelihood
    tables = _BANDED_TABLES if is_banded else settings.entry.tables
    hosted = _START_TABLES if on_gpu else tables
    host = pairs * _HOST_PAIR_BYTES + nodes * _NODE_BYTES + hosted * table
    return host, pairs * _GPU_PAIR_BYTES + tables * table if on_gpu else 0


def check_memory(settings: Training, columns: Sequence[str], nodes: int, pairs: int) -> None:
    free_gpu = _free_gpu(settings)
    hidden = hidden_width(settings, columns)
    host, gpu = estimate(nodes, pairs, hidden, settings, free_gpu is not None)
    free = settings.memory_limit * _GB if settings.memory_limit else free_memory()
    for place, need, have, fix in (
        ("driver", host, free, "give the driver more memory (memory_limit overrides this check)"),
        ("GPU", gpu, free_gpu or 0, "set device to 'cpu'"),
    ):
        if need > have:
            raise SettingsError(
                f"Training on {nodes:,} values and about {pairs:,} pairs needs about "
                f"{need / _GB:.2f} GB of {place} memory, and {have / _GB:.2f} GB is to be had. "
                f"Lower max_values, max_pairs or dim, or {fix}."
            )


def _free_gpu(settings: Training) -> int | None:
    if not settings.entry.uses_torch or settings.device == "cpu" or not find_spec("torch"):
        return None
    from gce_spark._learn.devices import free_bytes, pick_device

    device = pick_device(settings.device)
    return free_bytes(device) if device.type == "cuda" else None
