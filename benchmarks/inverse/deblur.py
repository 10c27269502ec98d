"""Deblurring a simulated 316 × 316 image: time, peak memory, and errors of the means and sds.

With mirrored edges the cosine transform gives the exact answer at every pixel. With dark edges
there is no closed form, and SciPy's conjugate gradients check the corners and a sample of pixels.
"""

import resource
import sys
import time

import numpy as np
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

from posteriori import inverse

SIDE, BLUR, NOISE_SD, STEP_SD = 316, 2.0, 0.01, 0.1
SHAPE, SIZE = (SIDE, SIDE), SIDE**2


def blur(mode):
    def apply(x):
        return ndimage.gaussian_filter(x.reshape(SHAPE), BLUR, mode=mode).ravel()

    return LinearOperator((SIZE, SIZE), apply, apply, dtype=float)


def cosine_form():
    """The basis of one axis, and the eigenvalues of the mirrored blur and of the differences."""
    basis = fft.idct(np.eye(SIDE), norm="ortho", axis=0)
    gain = np.vecdot(basis, ndimage.gaussian_filter1d(basis, BLUR, axis=0), axis=0)
    rough = np.sum(np.diff(basis, axis=0) ** 2, axis=0)
    return basis, np.outer(gain, gain), np.add.outer(rough, rough)


def exact_mirrored(A, y, noise_sd, step_sd):
    basis, gain, rough = cosine_form()
    variances = 1 / (gain**2 / noise_sd**2 + rough / step_sd**2)
    mean = basis @ (variances * gain * (basis.T @ y @ basis) / noise_sd**2) @ basis.T
    return np.arange(SIZE), mean.ravel(), np.sqrt(basis**2 @ variances @ basis.T**2).ravel()


def sample_of_dark(A, y, noise_sd, step_sd):
    def precision(x):
        return A @ (A @ x) / noise_sd**2 - ndimage.laplace(x.reshape(SHAPE)).ravel() / step_sd**2

    def solved(b):
        return cg(LinearOperator(A.shape, precision, dtype=float), b, rtol=1e-10)[0]

    pixels = np.r_[0, 1, SIDE - 1, SIZE - 1, np.random.default_rng(2).integers(SIZE, size=20)]
    sds = [solved(1.0 * (np.arange(SIZE) == k))[k] ** 0.5 for k in pixels]
    return pixels, solved(A @ y.ravel() / noise_sd**2)[pixels], np.array(sds)


def run(label, mode, reference, known):
    rng, A = np.random.default_rng(1), blur(mode)
    basis, _, rough = cosine_form()
    rough[0, 0] = np.inf
    truth = basis @ (STEP_SD * rng.standard_normal(SHAPE) / np.sqrt(rough)) @ basis.T
    y = (A @ truth.ravel()).reshape(SHAPE) + rng.normal(0, NOISE_SD, SHAPE)
    scales = (NOISE_SD, STEP_SD) if known else (None, None)
    start = time.process_time()
    found = inverse.solve(A, y, inverse.Smooth(scales[1], shape=SHAPE), noise_sd=scales[0], seed=1)
    seconds, x = time.process_time() - start, found["x"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if not known:
        scales = found["noise_sd"].quantile(0.5), found["prior_sd"].quantile(0.5)
    pixels, mean, sd = reference(A, y, *scales)
    low, high = x.interval(0.9)
    print(
        f"{label}: {seconds:.1f} s, {peak / (1e6 if sys.platform == 'darwin' else 1e3):.0f} MB; "
        f"scales {scales[0]:.5f}, {scales[1]:.4f}; over {len(pixels):,} pixels the worst sd is "
        f"{np.abs(x.sd.ravel()[pixels] / sd - 1).max():.1%} off and the worst mean "
        f"{np.abs((x.mean.ravel()[pixels] - mean) / sd).max():.0e} sds; 90% intervals cover "
        f"{np.mean((low < truth) & (truth < high)):.1%}",
        flush=True,
    )


if __name__ == "__main__":
    run("Mirrored edges, known scales", "reflect", exact_mirrored, known=True)
    run("Mirrored edges, learned scales", "reflect", exact_mirrored, known=False)
    run("Dark edges, learned scales", "constant", sample_of_dark, known=False)
