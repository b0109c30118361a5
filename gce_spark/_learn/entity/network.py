"""The entity embedding network of Guo and Berkhahn, in the shape of Jonny Law's post."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn


class EntityNetwork(nn.Module):
    """An embedding for each categorical column and a branch for the numeric ones.

    Both feed one hidden layer. The output is logits, or a regression's values.

    Args:
        cardinalities: how many codes each categorical column has.
        n_numeric: the number of numeric columns; it may be 0.
        n_outputs: 1 for two classes or a regression, else the number of classes.
        embedding_dim: one width for all columns, or one for each.
        hidden_dim: the width of each branch of the hidden layer.
        dropout: the share of hidden units dropped in training.
    """

    def __init__(
        self,
        cardinalities: Sequence[int],
        n_numeric: int = 0,
        n_outputs: int = 1,
        embedding_dim: int | Sequence[int] = 32,
        hidden_dim: int = 64,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        widths = np.broadcast_to(embedding_dim, len(cardinalities)).tolist()
        self.embeddings = nn.ModuleList(map(nn.Embedding, cardinalities, widths))
        for table in self.embeddings.parameters():
            nn.init.normal_(table, std=0.1)  # At torch's 1, rare values keep their noise.
        self.categorical = nn.Linear(sum(widths), hidden_dim) if widths else None
        self.numeric = nn.Linear(n_numeric, hidden_dim) if n_numeric else None
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden_dim * (bool(widths) + bool(n_numeric)), n_outputs)

    def forward(self, x_cat: Tensor, x_con: Tensor | None = None) -> Tensor:
        """x_cat: integer codes [rows, columns]; x_con: scaled floats [rows, n_numeric]."""
        branches = []
        if self.categorical is not None:
            vectors = [table(x_cat[:, at].long()) for at, table in enumerate(self.embeddings)]
            branches.append(self.categorical(torch.cat(vectors, dim=1)))
        if self.numeric is not None:
            if x_con is None:
                raise ValueError("This network has numeric columns, so it needs x_con.")
            branches.append(self.numeric(x_con.to(self.numeric.weight.dtype)))
        return self.output(self.dropout(torch.cat(branches, dim=1).relu()))
