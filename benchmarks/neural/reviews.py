"""A pretrained text encoder, fine-tuned on Amazon's fine food reviews until it is overconfident.

The last layer of all-MiniLM-L6-v2 is trained with a new head on the first token, as BERT is. That
layer's keys and values stay frozen, so they and all below them are computed once.
"""

import copy
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ROWS, TOKENS = 1000, 48
EPOCHS = 30


class LastLayer(nn.Module):
    """The encoder's last layer at the first token, and a head."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        layer = copy.deepcopy(layer)
        self.heads = layer.attention.self.num_attention_heads
        self.query, self.mix = layer.attention.self.query, layer.attention.output
        self.widen, self.narrow = layer.intermediate, layer.output
        self.head = nn.Linear(self.query.in_features, 2)

    def encode(self, x: Tensor) -> Tensor:
        """x[:, 0] starts with the first token's state; x[:, 1:] has each key, value and mask."""
        state, tokens = x[:, 0, : self.query.in_features], x[:, 1:]
        keys, values = tokens[..., :-1].unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query = self.query(state).unflatten(1, (self.heads, 1, -1))
        mask = tokens[:, None, None, :, -1] > 0
        attended = nn.functional.scaled_dot_product_attention(query, keys, values, mask)
        state = self.mix(attended.flatten(1), state)
        return self.narrow(self.widen(state), state)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encode(x))


@torch.no_grad()
def encoded(path: Path) -> tuple[Tensor, Tensor, nn.Module]:
    """The inputs of `LastLayer` for some reviews, whether each is "great", and the last layer."""
    from transformers import AutoModel, AutoTokenizer

    tokenise, encoder = (
        AutoTokenizer.from_pretrained(MODEL),
        AutoModel.from_pretrained(MODEL).eval(),
    )
    layer = encoder.encoder.layer[-1]
    reviews = pd.read_csv(path).sample(ROWS, random_state=0)
    options = {"padding": "max_length", "truncation": True, "max_length": TOKENS}
    parts = []
    for start in range(0, ROWS, 50):
        texts = reviews.review.iloc[start : start + 50].tolist()
        batch = tokenise(texts, return_tensors="pt", **options)
        *_, states, expected = encoder(**batch, output_hidden_states=True).hidden_states
        keys, values = layer.attention.self.key(states), layer.attention.self.value(states)
        tokens = torch.cat([keys, values, batch["attention_mask"][..., None]], 2)
        first = nn.functional.pad(states[:, :1], (0, tokens.shape[2] - states.shape[2]))
        parts.append(torch.cat([first, tokens], 1))
    found = LastLayer(layer).encode(parts[-1])
    torch.testing.assert_close(found, expected[:, 0], atol=1e-4, rtol=1e-4)
    return torch.cat(parts), torch.tensor((reviews.score == "great").to_numpy()).long(), layer


def fine_tuned(layer: nn.Module, x: Tensor, y: Tensor) -> nn.Module:
    net = LastLayer(layer).train()
    optimiser = torch.optim.AdamW(net.parameters(), 3e-4, fused=True)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(y)).split(50):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimiser.step()
    return net.eval()
