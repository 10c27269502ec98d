"""Fit, tuning and prediction on the example's network, against laplace-torch's fastest backend."""

import copy
import itertools
import runpy
import warnings
from functools import partial

import torch
from laplace.curvature import BackPackGGN, CurvlinopsGGN

from benchmarks.neural.peer import LAYERS, STRUCTURES, fit_peer, tune_peer
from benchmarks.neural.timing import best_of
from posteriori import neural

warnings.simplefilter("ignore")
torch.manual_seed(0)
example = runpy.run_path("examples/digits.py")
loader, _, (x, _), _ = example["split_digits"]()
net = example["train"](example["new_network"](), loader)


def ours(layers, structure):
    post = neural.laplace(net, loader, layers=layers, structure=structure)
    post.predict(x)
    return post.prior_precision


def theirs(layers, structure, backend):
    peer = fit_peer(
        copy.deepcopy(net), loader, "classification", layers, structure, backend=backend
    )
    tune_peer(peer)
    peer(x, diagonal_output=(layers, structure) == ("last", "diagonal"))
    return float(peer.prior_precision)


print("layers structure   posteriori  laplace-torch   ratio   prior precisions")
for layers, structure in itertools.product(LAYERS, STRUCTURES):
    if (layers, structure) == ("all", "full"):
        continue  # 6,504 weights: the peer's tuning takes many minutes
    seconds, precision = best_of(partial(ours, layers, structure), 9)
    peer_seconds, peer_precision = min(
        best_of(partial(theirs, layers, structure, backend), 9)
        for backend in (CurvlinopsGGN, BackPackGGN)
    )
    print(
        f"{layers:7}{structure:10}{seconds:10.3f} s{peer_seconds:13.3f} s"
        f"{peer_seconds / seconds:8.1f}   {precision:.3f}, {peer_precision:.3f}"
    )
