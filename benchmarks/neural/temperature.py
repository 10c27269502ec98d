"""Temperature scaling and ECE on 50,000 × 1,000 simulated logits, against netcal."""

import numpy as np
from netcal.metrics import ECE
from netcal.scaling import TemperatureScaling

from benchmarks.neural.timing import best_of
from posteriori import calibration

rng = np.random.default_rng(0)
logits = 3 * rng.standard_normal((50_000, 1000), dtype=np.float32)
labels = np.concatenate([(f + rng.gumbel(size=f.shape)).argmax(1) for f in np.split(logits, 50)])
logits *= 1.5  # the true temperature
probs = calibration.softmax(logits)  # netcal takes probabilities; making them is not timed
# In single precision netcal's finite differences vanish, and it returns its starting value.
precise_probs = probs.astype(np.float64)


def fit_peer():
    scaling = TemperatureScaling()
    scaling.fit(precise_probs, labels)
    return 1 / float(np.ravel(scaling.temperature)[0])


jobs = {
    "temperature": (lambda: calibration.fit_temperature(logits, labels), fit_peer),
    "ECE": (lambda: calibration.ece(probs, labels, 15), lambda: ECE(15).measure(probs, labels)),
}
for name, (ours, theirs) in jobs.items():
    (seconds, value), (peer_seconds, peer_value) = best_of(ours), best_of(theirs)
    print(
        f"{name:12} posteriori {seconds:.3f} s ({value:.5f})   netcal {peer_seconds:.3f} s "
        f"({peer_value:.5f})   ratio {peer_seconds / seconds:.1f}"
    )
