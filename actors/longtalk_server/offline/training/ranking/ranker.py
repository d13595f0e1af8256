"""Fits the ranker: each piece of evidence against the candidates that hold none, by a softmax."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from longtalk_server.offline.training.ranking.searches import Searched

_PENALTY = 1e-4
_BY_CHANCE = 0.003
"""A floor on the evidence's chance, so that wrong labels and hopeless cases do not blunt the weights."""


def fit_ranker(found: Sequence[Searched], names: Sequence[str]) -> dict[str, float]:
    """Returns a weight for each of the named features. Searches that found no evidence teach nothing."""
    found = [each for each in found if any(each.holds)]
    sizes = Counter(each.trial.source for each in found)
    tables, wrong, right, owners, shares = [], [], [], [], []
    for at, each in enumerate(found):
        rows = [[c.features.get(name, 0) for name in names] for c in each.search.candidates]
        tables.append(torch.from_numpy(np.array(rows, np.float64)))
        wrong.append(torch.tensor([not held for held in each.holds]))
        for tag in sorted(tags := frozenset[str]().union(*each.holds)):
            right.append(torch.tensor([tag in held for held in each.holds]))
            owners.append(at)
            # A large corpus must not drown out a small one.
            shares.append(sizes[each.trial.source] ** -0.5 / len(tags))
    table, is_right = pad_sequence(tables, batch_first=True), pad_sequence(right, batch_first=True)
    competes = pad_sequence(wrong, batch_first=True)[owners] | is_right
    share = torch.tensor(shares) / sum(shares)
    weights = torch.zeros(len(names), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        scores = (table @ weights)[owners]
        masses = [scores.masked_fill(~among, -torch.inf).logsumexp(1) for among in (competes, is_right)]
        chances = (masses[1] - masses[0]).exp() + _BY_CHANCE
        total = -(share * chances.log()).sum() + _PENALTY * weights.square().sum()
        total.backward()  # type: ignore[no-untyped-call]
        return total

    optimiser.step(loss)  # type: ignore[no-untyped-call]
    return {name: round(weight, 2) for name, weight in zip(names, weights.tolist(), strict=True)}
