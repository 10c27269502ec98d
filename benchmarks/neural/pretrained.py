"""Last-layer Laplace on ResNet-18 and DistilBERT: memory, prediction cost, and time against a peer.

The images are random crops of scikit-learn's two photographs, the sentences are simulated, and the
labels are drawn from each network's own probabilities. Each measurement has a process of its own.
"""

import multiprocessing
import random
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.utils.data import DataLoader

from benchmarks.neural.timing import timed
from posteriori import neural

FITTED, PREDICTED, BATCH = 256, 64, 32
PEER_MEMORY = 12 * 10**9  # where the peer is stopped, so that the machine does not swap


def labels_from(logits):
    return torch.distributions.Categorical(logits=logits).sample()


def resnet():
    import timm
    from sklearn.datasets import load_sample_images
    from torchvision import transforms

    net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    crop = transforms.Compose(
        [
            transforms.ToTensor(),
            transforms.RandomResizedCrop(224),
            transforms.Normalize(net.pretrained_cfg["mean"], net.pretrained_cfg["std"]),
        ]
    )
    photographs = [image.copy() for image in load_sample_images().images]
    x = torch.empty(FITTED + PREDICTED, 3, 224, 224)
    for row in range(len(x)):
        x[row] = crop(photographs[row % 2])
    y = torch.cat([labels_from(net(batch)) for batch in x[:FITTED].split(BATCH)])
    return net, DataLoader(list(zip(x[:FITTED], y, strict=True)), BATCH), x[FITTED:].split(BATCH)


def distilbert():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

    logging.disable_progress_bar()
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    net = AutoModelForSequenceClassification.from_pretrained(name).eval()
    tokenise = AutoTokenizer.from_pretrained(name)
    things = ["plot", "acting", "music", "ending", "dialogue", "pace"]
    verdicts = ["superb", "dull", "fine", "a mess", "moving", "not what I hoped for"]

    def sentence():
        count = random.randint(1, 8)
        return ", and ".join(
            f"the {random.choice(things)} was {random.choice(verdicts)}" for _ in range(count)
        )

    batches = [
        tokenise([sentence() for _ in range(BATCH)], padding=True, return_tensors="pt")
        for _ in range((FITTED + PREDICTED) // BATCH)
    ]
    fitted = [{**b, "labels": labels_from(net(**b).logits)} for b in batches[: FITTED // BATCH]]
    return net, fitted, batches[FITTED // BATCH :]


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def prepared(build):
    """The network after its plain passes, its data, and a list of the times of later passes."""
    warnings.simplefilter("ignore")
    random.seed(0)
    torch.manual_seed(0)
    with torch.no_grad():
        net, loader, new = build()
    marks = []
    net.register_forward_pre_hook(lambda *_: marks.append(-time.process_time()))
    net.register_forward_hook(lambda *_: marks.append(time.process_time()))
    return net.requires_grad_(False), loader, new, marks


def ours(build, structure):
    net, loader, new, marks = prepared(build)
    plain_peak = peak_bytes()

    def job():
        post = neural.laplace(net, loader, structure=structure)
        post.predict(list(new))
        return post

    seconds, post = timed(job)
    beyond, extra = seconds - sum(marks), peak_bytes() - plain_peak
    ratios = []
    for batch in list(new) * 3:
        plain, _ = timed(lambda b=batch: net(b) if torch.is_tensor(b) else net(**b))
        ratios.append(timed(lambda b=batch: post.predict(b))[0] / plain)
    return (
        f"{beyond:.2f} s beyond the forward passes, {extra / 1e9:.2f} GB above the plain network, "
        f"prediction {torch.tensor(ratios).quantile(0.5):.2f} × a forward pass"
    )


def theirs(build, structure, fit_options, predict_options):
    from benchmarks.neural.peer import fit_peer, tune_peer

    net, loader, new, marks = prepared(build)
    net.fc.requires_grad_(True)
    plain_peak = peak_bytes()
    resource.setrlimit(resource.RLIMIT_DATA, (PEER_MEMORY, PEER_MEMORY))

    def job():
        peer = fit_peer(net, loader, "classification", "last", structure, **fit_options)
        tune_peer(peer)
        for batch in new:
            peer(batch, **predict_options)

    try:
        seconds, _ = timed(job)
    except RuntimeError as error:
        if "allocate memory" not in str(error):
            raise
        return f"needs more than {PEER_MEMORY / 1e9:.0f} GB"
    return (
        f"{seconds - sum(marks):.2f} s beyond the forward passes, "
        f"{(peak_bytes() - plain_peak) / 1e9:.2f} GB above the plain network"
    )


SAMPLED = {"pred_type": "nn", "link_approx": "mc"}
STOCHASTIC = {"backend_kwargs": {"stochastic": True}}
RUNS = {
    "ResNet-18, Kronecker": (ours, resnet, "kronecker"),
    "  laplace-torch, defaults": (theirs, resnet, "kronecker", {}, {}),
    "  laplace-torch, sampled predictions": (theirs, resnet, "kronecker", {}, SAMPLED),
    "  laplace-torch, sampled curvature too": (theirs, resnet, "kronecker", STOCHASTIC, SAMPLED),
    "ResNet-18, diagonal": (ours, resnet, "diagonal"),
    "  laplace-torch, diagonal output": (theirs, resnet, "diagonal", {}, {"diagonal_output": True}),
    "DistilBERT, Kronecker": (ours, distilbert, "kronecker"),
}

if __name__ == "__main__":
    for name, run in RUNS.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"{name}: {process.submit(*run).result()}", flush=True)
