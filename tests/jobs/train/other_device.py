"""A pretended accelerator, which computes on the CPU and is as strict as a GPU about where tensors are."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")
aten = torch.ops.aten


class Away(torch.Tensor):
    @staticmethod
    def __new__(cls, real):
        shape = {"strides": real.stride(), "storage_offset": real.storage_offset(), "dtype": real.dtype}
        return torch.Tensor._make_wrapper_subclass(cls, real.shape, device=DEVICE, **shape)

    def __init__(self, real):
        self.held = real

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        return _run(function, arguments, keywords or {})

    def __deepcopy__(self, memo):
        return self.detach().clone()


class Pretending(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.products = 0
        """Of matrices, on the device."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.products += function is aten.addmm.default and isinstance(arguments[0], Away)
        return _run(function, arguments, keywords or {})


def _run(function, arguments, keywords):
    tensors = [one for one in tree_leaves((arguments, keywords)) if isinstance(one, torch.Tensor)]
    away = any(isinstance(one, Away) for one in tensors)
    if away and function is not aten.copy_.default and any(one.is_cpu and one.dim() for one in tensors):
        raise RuntimeError(f"{function} was given tensors on two devices")
    if keywords.get("device") is not None:
        away, keywords = keywords["device"] == DEVICE, keywords | {"device": torch.device("cpu")}
    real_arguments, real_keywords = tree_map(lambda one: getattr(one, "held", one), (arguments, keywords))
    result = function(*real_arguments, **real_keywords)
    if tensors and result is getattr(tensors[0], "held", tensors[0]) and function._schema.is_mutable:
        return tensors[0]
    return tree_map(lambda one: Away(one) if away and isinstance(one, torch.Tensor) else one, result)
