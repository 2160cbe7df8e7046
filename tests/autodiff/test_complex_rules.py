"""Gradients through complex numbers and Fourier transforms, against PyTorch's."""

import numpy as np
import pytest
import torch

import kiln
from against_torch import check, normal

FUNCTIONS = "sqrt exp expm1 log log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
EXPRESSIONS = [f"xp.{name}(z)" for name in FUNCTIONS.split()]
EXPRESSIONS += """
    z*z[0] z/z[1] z**z[2] z**3 -z+1j z-z.real xp.conj(z)*z.imag xp.angle(z)*z abs(z*z.real)+0j
    z.sum(0) z.prod(1) z.cumsum(1) z.cumprod(0) z.mean() z@z.T z[[0,0,2]] z[:,::2].T
    xp.where(z.real>0,z,0) xp.concat([z,z]) z.reshape(-1)[None]+z[0,:,None]
""".split()
EXPRESSIONS += [
    f"xp.fft.{name}({'z.real' if name in ('rfft', 'ihfft') else 'z'},{length},{axis},'ortho')+0j"
    for name in ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
    for length, axis in [(8, 1), (17, 1), (6, 0)]
]


def through(xp, expression):
    def function(real, imaginary):
        y = eval(expression, {"xp": xp, "z": xp.complex(real, imaginary)})
        return xp.stack([y.real, y.imag])

    return function


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_first_and_second_derivatives(expression):
    real, imaginary = normal(3, 8), normal(3, 8, seed=2)
    real[1, 1] = imaginary[2, 2] = 0  # the formulas have kinks on the axes
    real[2, 2] = imaginary[1, 1] = 0.5
    real[0, 0] *= expression.startswith("abs") == 0
    check(through(kiln, expression), through(torch, expression), real, imaginary, order=2)


def test_a_complex_argument_gets_a_complex_gradient():
    z = normal(6) + 1j * normal(6, seed=1)
    found = kiln.grad(lambda z: (abs(kiln.fft.fft(z)) ** 2).sum())(kiln.Tensor(z, device="interp"))
    np.testing.assert_allclose(found.numpy(), 12 * z)


def test_silence_has_a_finite_gradient(device):
    found = kiln.grad(lambda x: abs(kiln.fft.rfft(x)).sum())(kiln.zeros((3, 8), device=device))
    assert not found.numpy().any()
