"""Every method with the network on CUDA and on the CPU. The loaders stay on the CPU.

python -m benchmarks.neural.devices
"""

import copy
import runpy
import time
from functools import partial

import torch
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import resnet18

from posteriori import calibration, neural

LAPLACE = {
    f"laplace, {layers}, {structure}": partial(neural.laplace, layers=layers, structure=structure)
    for layers in ("last", "all")
    for structure in ("diagonal", "kronecker", "full")
}
SAMPLED = {"swag": neural.swag, "sgld": neural.sgld, "ensemble": neural.ensemble}


def compare(name, fit, net, loader, x, y):
    """Print the seconds to fit and predict and the log loss on each device, and the largest gap."""
    line, found = f"{name:26}", []
    for device in ("cpu", "cuda"):
        moved = copy.deepcopy(net).to(device)
        start = time.perf_counter()
        found.append(fit(moved, loader, seed=0).predict(x).double().cpu())
        line += f"{time.perf_counter() - start:9.2f} s{calibration.log_loss(found[-1], y):8.4f}"
    print(f"{line}{float((found[0] - found[1]).abs().max()):10.0e}", flush=True)


torch.manual_seed(0)
print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
print(f"{'':26}{'CPU, log loss':>19}{'CUDA, log loss':>19}{'gap':>10}")
example = runpy.run_path("examples/digits.py")
loader, _, test, _ = example["split_digits"]()
net = example["train"](example["new_network"](), loader)
neural.laplace(copy.deepcopy(net).cuda(), loader, layers="all").predict(test[0])  # starts CUDA
for name, fit in (LAPLACE | SAMPLED).items():
    compare(name, fit, net, loader, *test)

print(f"An untrained ResNet-18 on 256 simulated images; {torch.get_num_threads()} CPU threads")
x, y = torch.randn(256, 3, 64, 64), torch.randint(10, (256,))
net, loader = resnet18(num_classes=10), DataLoader(TensorDataset(x, y), 64)
neural.laplace(copy.deepcopy(net).cuda(), loader)  # starts cuDNN
for name in ("laplace, last, kronecker", "laplace, all, kronecker"):
    compare(name, LAPLACE[name], net, loader, x[:16], y[:16])
