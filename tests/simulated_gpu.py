"""Tensors that hold real numbers on the CPU, but claim to be on a GPU and obey its rules.

It finds mixed devices and missing transfers. It says nothing of CUDA's kernels, speed or memory.
"""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)


class DeviceError(Exception):
    pass


def storage_of(tensor):
    """The mark is on the storage, so that views and parameters share it."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return (tensor.values() if tensor.is_sparse_csr else tensor).untyped_storage()


def is_on_gpu(tensor):
    return getattr(storage_of(tensor), "on_gpu", False)


def put(tensor, on_gpu):
    storage_of(tensor).on_gpu = on_gpu
    return tensor


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


class Operations(TorchDispatchMode):
    """Sees every kernel, those of the backward pass too. Results are where the inputs are."""

    def __init__(self):
        super().__init__()
        self.on_gpu = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given = tensors_in(args, kwargs)
        hosted = [tensor for tensor in given if not is_on_gpu(tensor)]
        # Autograd's own formulas make their arrays beside the gradient, out of Python's sight.
        is_made_by_autograd = not given and torch._C._current_graph_task_id() >= 0
        if len(hosted) == len(given) and not is_made_by_autograd:
            return operation(*args, **kwargs or {})
        # CUDA takes a single number from the host, but cannot write to one.
        writes = operation._schema.is_mutable
        if any(tensor.dim() or (writes and tensor is given[0]) for tensor in hosted):
            raise DeviceError(f"{operation} mixes the GPU and the host")
        self.on_gpu[operation.overloadpacket.__name__] += 1
        result = operation(*args, **kwargs or {})
        for tensor in tensors_in(result):
            put(tensor, True)
        return result


class Placement(TorchFunctionMode):
    """Answers where a tensor is, and makes or moves it where Python asks."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__" and is_on_gpu(args[0]):
            claims = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(function.__self__, "__name__", None)) in claims:
                return claims[attribute]
        if name in ("numpy", "__array__") and is_on_gpu(args[0]):
            raise DeviceError("numpy cannot read the GPU")
        if name == "cpu":
            return self.move(args[0], False, None)
        if name == "__deepcopy__":
            return args[0].clone()
        if name == "new_tensor":
            return put(function(*args, **kwargs), is_on_gpu(args[0]))
        if name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            if len(args) > 1 and isinstance(args[1], Tensor):
                return self.move(args[0], is_on_gpu(args[1]), dtype)
            if device is not None:
                return self.move(args[0], device.type == "cuda", dtype)
        if kwargs.get("device") and torch.device(kwargs["device"]).type == "cuda":
            return put(function(*args, **kwargs | {"device": "cpu"}), True)
        return function(*args, **kwargs)

    def move(self, tensor, to_gpu, dtype):
        return put(tensor.to(dtype or tensor.dtype, copy=to_gpu != is_on_gpu(tensor)), to_gpu)


@contextmanager
def simulated_gpu():
    """Yields how often each kernel has run on the GPU."""
    generator = torch.Generator()
    card = mock.patch.multiple(
        torch.cuda,
        is_available=lambda: True,
        mem_get_info=lambda _: (2**34, 2**34),
        memory_reserved=lambda _: 0,
        memory_allocated=lambda _: 0,
        default_generators=(generator,),
        get_rng_state=lambda _: generator.get_state(),
        set_rng_state=lambda state, _: generator.set_state(state),
    )
    torch.optim.Adam([torch.zeros(1)])  # What it imports would look for the real card.
    no_streams = mock.patch.object(torch.accelerator, "current_accelerator", return_value=None)
    with card, no_streams, Operations() as operations, Placement():
        yield operations.on_gpu
