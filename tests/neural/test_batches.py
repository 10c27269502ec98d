import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import WeightedRandomSampler

from posteriori.neural.networks.batches import gathered_at_once
from tests.neural.problems import batches


@pytest.mark.parametrize(
    ("size", "options", "is_gathered"),
    [
        (4, {}, True),
        (4, {"shuffle": True, "drop_last": True}, True),
        (3, {"sampler": WeightedRandomSampler(range(1, 11), 7)}, True),
        (4, {"collate_fn": lambda rows: rows[0]}, False),
        (None, {}, False),
    ],
)
def test_gathering_at_once_gives_the_loaders_own_batches(size, options, is_gathered):
    loader = batches(torch.randn(10, 2, 3), torch.arange(10), size, **options)
    gathered = gathered_at_once(loader)
    assert (gathered is not loader) == is_gathered
    epochs = []
    for source in (gathered, loader):
        torch.manual_seed(1)
        epochs.append([*source, *source])
    assert_close(*epochs, rtol=0, atol=0)
