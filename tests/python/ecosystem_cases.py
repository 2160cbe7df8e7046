"""einops, scikit-learn and SciPy on Kiln's tensors. test_ecosystem.py runs these."""

import einops
import numpy as np
import pytest
import scipy.cluster.vq
import scipy.fft
import scipy.integrate
import scipy.signal
import scipy.special
import scipy.stats
import sklearn
from sklearn import metrics, naive_bayes, preprocessing

import kiln

DRAW = np.random.default_rng(0)
ARRAYS = {
    "x": DRAW.standard_normal((12, 4)),
    "y": DRAW.standard_normal((12, 4)),
    "images": DRAW.random((2, 3, 4, 6)),
}
ARRAYS |= {"labels": DRAW.integers(0, 3, 12), "guesses": DRAW.integers(0, 3, 12)}
MODULES = {
    "einops": einops,
    "scipy": scipy,
    "metrics": metrics,
    "preprocessing": preprocessing,
    "naive_bayes": naive_bayes,
}

TENSORS = """
einops.rearrange(images, "b c (h p) (w q) -> b (h w) (p q c)", p=2, q=3)
einops.rearrange([x, y], "s n d -> n (d s)")
einops.reduce(images, "b c (h 2) w -> b h ()", "mean")
einops.reduce(images, "b ... w -> w b", "max")
einops.reduce(images > 0.1, "b c h w -> c w", "all")
einops.repeat(x, "n d -> (n r) k d", r=2, k=3)
einops.einsum(x, images, "n height, b c height w -> b n w")
einops.unpack(*einops.pack([x, y[:, 0]], "n *"), "n *")[1]
preprocessing.MinMaxScaler().fit(x).transform(y)
preprocessing.MaxAbsScaler().fit_transform(x)
preprocessing.StandardScaler().fit(x).transform(y)
preprocessing.Normalizer().fit_transform(x)
preprocessing.KernelCenterer().fit_transform(x @ x.T)
preprocessing.PolynomialFeatures(2).fit_transform(x)
preprocessing.LabelEncoder().fit_transform(labels * 3)
naive_bayes.GaussianNB().fit(x, labels).predict_proba(y)
metrics.pairwise.cosine_similarity(x, y)
metrics.pairwise.rbf_kernel(x, y)
metrics.r2_score(x, y, multioutput="raw_values")
scipy.special.logsumexp(x, axis=1)
scipy.special.softmax(x, axis=0)
scipy.fft.rfft(x, axis=0)
scipy.fft.ifftn(images)
scipy.stats.zscore(x)
scipy.stats.skew(x)
scipy.stats.entropy(images, axis=2)
scipy.stats.ttest_ind(x, y).pvalue
scipy.stats.rankdata(labels)
scipy.integrate.trapezoid(x, axis=0)
scipy.cluster.vq.whiten(x)
scipy.signal.fftconvolve(x, y[:3])
scipy.signal.hilbert(x, axis=0)
""".strip().splitlines()
NUMBERS = """
metrics.accuracy_score(labels, guesses)
metrics.f1_score(labels, guesses, average="macro")
metrics.mean_squared_error(x, y)
metrics.mean_absolute_error(x, y)
""".strip().splitlines()


@pytest.mark.parametrize("expression", TENSORS + NUMBERS)
def test_the_answer_is_numpys(expression):
    expected = eval(expression, MODULES | ARRAYS)
    with sklearn.config_context(array_api_dispatch=True):
        found = eval(expression, MODULES | {name: kiln.Tensor(x) for name, x in ARRAYS.items()})
    if expression in TENSORS:
        assert isinstance(found, kiln.Tensor)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(np.asarray(found), expected, 1e-10, 1e-12)
