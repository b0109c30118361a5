"""Where torch trains."""

import torch

from gce_spark.errors import SettingsError


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise SettingsError(
            "device is 'cuda', but torch sees no GPU. Use 'auto' or 'cpu', "
            "or a driver with a GPU and a CUDA build of torch."
        )
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
