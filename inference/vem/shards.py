"""The mixture's and the factor models' E-steps, run on shards and added up in a fixed order."""

from functools import reduce
from typing import Any

import numpy as np

from inference.cluster import Shards, shard_rows
from ppl_models.data.table import Table
from ppl_models.maths.factor_step import FactorRows, Loadings, Statistics
from ppl_models.maths.mixture_step import MixtureRows
from ppl_models.maths.normal_wishart import Components, Moments
from ppl_models.maths.workers import Workers


def _mixture_step(rows: MixtureRows, components: Components) -> tuple[Moments, float]:
    return rows.e_step(components, Workers(1))


class ShardedMixtureRows(MixtureRows):
    def __init__(self, client: Any, table: Table) -> None:
        cuts = shard_rows(len(table), table.values.size)
        parts = ((table.values[rows], table.row_weights[rows]) for rows in cuts)
        self.shards = Shards(client, MixtureRows, parts)

    def e_step(self, components: Components, workers: Workers) -> tuple[Moments, float]:
        moments, totals = zip(*self.shards.map(_mixture_step, components), strict=True)
        return reduce(Moments.joined, moments), sum(totals)


def _factor_rows(values: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> FactorRows:
    return FactorRows(Table.of(values), mean, scale, summarised=False)


class ShardedFactorRows(FactorRows):
    """The rows are here too, for the start."""

    def __init__(self, client: Any, table: Table, mean: np.ndarray, scale: np.ndarray) -> None:
        super().__init__(table, mean, scale, summarised=False)
        cuts = shard_rows(len(table), table.values.size)
        self.shards = Shards(client, _factor_rows, ((table.values[x], mean, scale) for x in cuts))

    def e_step(self, loadings: Loadings, rng: np.random.Generator | None = None) -> Statistics:
        parts = self.shards.map(FactorRows.e_step, loadings)
        return Statistics(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]
