"""laplace-torch under posteriori's names for the settings."""

from laplace import Laplace

LAYERS = {"last": "last_layer", "all": "all"}
STRUCTURES = {"diagonal": "diag", "kronecker": "kron", "full": "full"}


def fit_peer(net, loader, likelihood, layers, structure, **settings):
    peer = Laplace(net, likelihood, LAYERS[layers], STRUCTURES[structure], **settings)
    peer.fit(loader)
    return peer


def tune_peer(peer):
    peer.optimize_prior_precision(pred_type="glm", method="marglik", prior_structure="scalar")
