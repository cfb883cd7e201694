"""First embeddings from counts: words with like neighbours start close together.

A truncated SVD of each word's positive pointwise mutual information with its neighbours. It takes
about a second, and saves more training time than that.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reinlm.data.corpus import Split

_MOST_TOKENS = 2_500_000
_CONTEXT_WORDS = 2000
_REACH = 2


def word_vectors(train: Split, size: int, seed: int) -> Tensor:
    """(V, size). A row's entries have a mean square of 1, or are 0 if nothing is known of it."""
    ids = train.to_model[train.text.ids[:_MOST_TOKENS]]
    matrix = _association(ids, len(train.vocabulary))
    rank = min(size, *matrix.shape)
    basis = torch.randn(matrix.shape[1], rank, generator=torch.Generator().manual_seed(seed))
    transposed = matrix.t().coalesce()
    for _ in range(2):
        basis = torch.linalg.qr(transposed @ (matrix @ basis)).Q
    projected = matrix @ basis
    known = projected.any(dim=1)
    projected[known] -= projected[known].mean(0)
    squares, directions = torch.linalg.eigh(projected.t() @ projected)
    # Halfway to whitening, so that the first few directions do not drown the rest.
    vectors = projected @ (directions * (squares.clamp(min=0) + 1e-3) ** -0.25)
    vectors = torch.nn.functional.normalize(vectors) * size**0.5
    return torch.nn.functional.pad(vectors, (0, size - rank))


def _association(ids: NDArray[np.int64], words: int) -> Tensor:
    """Sparse, (V, 2 * contexts), with rows of length 1: common words before, then after."""
    common = np.argsort(-np.bincount(ids, minlength=words), kind="stable")[:_CONTEXT_WORDS]
    column = np.full(words, -1)
    column[common] = np.arange(len(common))
    width, contexts = 2 * len(common), column[ids]
    pairs = []
    for distance in range(1, _REACH + 1):
        before, after = slice(None, -distance), slice(distance, None)
        for word, context, side in ((after, before, 0), (before, after, len(common))):
            keys = (ids[word] * width + contexts[context] + side)[contexts[context] >= 0]
            # A nearer neighbour counts more often.
            pairs += [keys] * (_REACH + 1 - distance)
    keys, counts = np.unique(np.concatenate(pairs), return_counts=True)
    rows, columns = np.divmod(keys, width)
    smoothed = np.bincount(columns, counts) ** 0.75
    expected = np.bincount(rows, counts)[rows] * smoothed[columns] / smoothed.sum()
    values = np.log(counts / expected).clip(min=0)
    values /= np.sqrt(np.bincount(rows, values**2))[rows] + 1e-6
    return torch.sparse_coo_tensor(
        torch.from_numpy(np.stack([rows, columns])),
        torch.from_numpy(values).float(),
        (words, width),
        is_coalesced=True,
        check_invariants=False,
    )
