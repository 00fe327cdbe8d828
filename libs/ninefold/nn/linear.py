"""A linear layer through oneDNN, where torch has it. Most of a step is spent here.

On a CPU torch multiplies with MKL, which on AMD processors takes twice as long as the oneDNN that ships beside it.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_KERNEL = getattr(torch.ops.mkldnn, "_linear_pointwise", None) if torch.backends.mkl.is_available() else None  # type: ignore[no-untyped-call]
_LEAST_PRODUCTS = 2**21
"""Below this, setting up the kernel costs more than it saves."""


def linear(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Computes `torch.nn.functional.linear`. The kernel follows from the shapes alone, so results repeat."""
    if _KERNEL is None or len(values) * weight.numel() < _LEAST_PRODUCTS or not values.is_cpu:
        return functional.linear(values, weight, bias)
    result: Tensor = _Linear.apply(values, weight, bias)  # type: ignore[no-untyped-call]
    return result


def _times_transpose(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    assert _KERNEL is not None
    result: Tensor = _KERNEL(left, right, bias, "none", [], "")
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(values, weight)
        return _times_transpose(values, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (gradient,), (values, weight) = gradients, context.saved_tensors
        # The left operand is copied to make it contiguous, so the narrower one goes there.
        if values.shape[1] < gradient.shape[1]:
            of_weight = _times_transpose(values.T, gradient.T).T
        else:
            of_weight = _times_transpose(gradient.T, values.T)
        return _times_transpose(gradient, weight.T), of_weight, gradient.sum(0)
