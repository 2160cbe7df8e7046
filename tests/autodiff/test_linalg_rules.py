"""Gradients of products, norms and chained methods, against PyTorch's."""

import pytest
import torch

import kiln
from against_torch import check, normal

SMOOTH = """
    xp.linalg.vecdot(x,x[0]) xp.linalg.cross(x,x[1:2].exp()) xp.linalg.matrix_power(x[:,:3],5)
    xp.diff(x,2,1) xp.linalg.norm(x) xp.linalg.norm(x,3,1) xp.linalg.norm(x,-1.5,0)
    xp.linalg.norm(x,1,(1,2)) xp.linalg.norm(x,xp.inf,2) xp.linalg.norm(xp.complex(x,x.sin()),2,1)
""".split()
CHAINS = """
    x.relu().exp().softmax(-1) x.abs().sqrt().log1p().neg()
    x.log_softmax(dim=1).mul(x).sub(1).div(3).add(x) x.sigmoid().rsqrt().pow(2).clamp(1.5,3)
    x.tanh().atanh().erf().square().reciprocal() x.detach().cos().maximum(x)
    x.masked_fill(x>0,2).tril().roll(1,0) x.chunk(3,1)[1].clone().contiguous().double().logsumexp(1)
    x.gather(1,x.argsort(1)[:1,:2]) x.matmul(x.mT).norm() x.sum(0).tile((2,1))*x.numel()
""".split()


def both(expression):
    return [lambda x, xp=xp: eval(expression, {"xp": xp, "x": x}) for xp in (kiln, torch)]


@pytest.mark.parametrize("expression", SMOOTH + CHAINS)
def test_first_and_second_derivatives(expression):
    check(*both(expression), normal(2, 4, 3), order=2)


@pytest.mark.parametrize("order", ["'nuc'", 2, -2])
def test_norms_of_singular_values(order):
    ours, theirs = both(f"xp.linalg.norm(xp.complex(x, x * x), {order}, (2, 1))")
    check(ours, theirs, normal(2, 4, 3))
    with pytest.raises(ValueError, match="no second derivative"):
        check(ours, theirs, normal(1, 2, 2), order=2)


@pytest.mark.parametrize("order", [2, 3, 0.5, 1])
def test_the_gradient_at_zero_is_zero(order):
    x = normal(3, 4)
    x[0], x[1, 1] = 0, 0
    check(*both(f"xp.linalg.norm(x, {order}, 1)"), x)
