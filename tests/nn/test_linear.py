import pytest
import torch

from ninefold.nn.linear import linear


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1023, 165, 256), (1024, 256, 64), (40_000, 64, 1), (3, 5, 2)])
def test_values_and_gradients_are_those_of_torchs_own_layer(rows, inputs, outputs):
    generator = torch.Generator().manual_seed(0)
    shapes = (rows, inputs), (outputs, inputs), (outputs,)
    operands = [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]
    upstream = torch.randn(rows, outputs, generator=generator)
    ours, theirs = linear(*operands), torch.nn.functional.linear(*operands)
    torch.testing.assert_close(
        (ours, *torch.autograd.grad((ours * upstream).sum(), operands)),
        (theirs, *torch.autograd.grad((theirs * upstream).sum(), operands)),
        atol=5e-3,
        rtol=1e-4,
    )
