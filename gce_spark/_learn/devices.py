"""Where torch trains."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gce_spark._host.environment import spark_context
from gce_spark._host.messages import warn
from gce_spark.errors import SettingsError


def pick_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    fault = "torch sees no GPU"
    if torch.cuda.is_available():
        device = torch.device("cuda", _assigned_gpu())
        try:  # A build of torch may see a card that it has no code for.
            torch.ones(1, device=device).sum().item()
        except (RuntimeError, AssertionError) as error:
            fault = f"torch cannot use its GPU ({str(error).splitlines()[0][:200]})"
            if name == "auto":
                warn(f"Training on the CPU, since {fault}.")
        else:
            return device
    if name == "cuda":
        raise SettingsError(
            f"device is 'cuda', but {fault}. Use 'auto' or 'cpu', "
            "or a driver with a GPU and a CUDA build of torch."
        )
    return torch.device("cpu")


def free_bytes(device: torch.device) -> int:
    """CUDA counts torch's own cache as used."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


@contextmanager
def seed_torch(seed: int, device: torch.device) -> Iterator[None]:
    """`torch.manual_seed` would reseed every GPU, and other people's work with them."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


def _assigned_gpu() -> int:
    """The GPU that Spark gave this driver. An isolated container sees its own as number 0."""
    context = spark_context()
    given = context.resources.get("gpu") if context else None
    address = given.addresses[0] if given and given.addresses else ""
    if address.isdigit() and int(address) < torch.cuda.device_count():
        return int(address)
    return 0
