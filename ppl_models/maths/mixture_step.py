"""The E-step of a Gaussian mixture, shared by EM, variational EM and the queries.

    r_nk ∝ ρ_k(x_n),    log ρ_k(x) = offset_k - ½ |W_k (x - mean_k)|²

One pass gives each row's normaliser and the moments of r. No array of rows by components is kept.
"""

from typing import NamedTuple

import numpy as np

from ppl_models.maths.compiled import summing_kernel
from ppl_models.maths.gaussian_blocks import (
    BLOCK,
    Sums,
    add_moments,
    differences,
    for_kernels,
    log_rho,
    moments_of,
    precisions_of,
)
from ppl_models.maths.gaussian_gaps import Conditionals, add_row, condition
from ppl_models.maths.normal_wishart import Components, Moments
from ppl_models.maths.special import exp, log
from ppl_models.maths.workers import Workers

_NEGLIGIBLE = -300.0  # a responsibility below e to this power is 0; it would slow sums to a crawl


@summing_kernel
def _normalise(r: np.ndarray, weights: np.ndarray, totals: np.ndarray, out: np.ndarray) -> None:
    """Turn log ρ into weighted responsibilities, and put each row's log normaliser in `out`."""
    for n in range(BLOCK):
        out[n], totals[n] = r[0, n], 0.0
    for k in range(1, len(r)):
        for n in range(BLOCK):
            out[n] = max(out[n], r[k, n])
    for k in range(len(r)):
        for n in range(BLOCK):
            gap = r[k, n] - out[n]
            r[k, n] = exp(max(gap, _NEGLIGIBLE)) * (gap > _NEGLIGIBLE)
            totals[n] += r[k, n]
    for n in range(BLOCK):
        out[n] += log(totals[n])
        totals[n] = weights[n] / totals[n]
    for k in range(len(r)):
        for n in range(BLOCK):
            r[k, n] *= totals[n]


@summing_kernel
def _complete_rows(
    blocks: np.ndarray,
    weights: np.ndarray,
    components: Components,
    sums: Sums,
    scratch: np.ndarray,
    log_normalisers: np.ndarray,
    kept: np.ndarray,
) -> None:
    """With room in `kept`, responsibilities go there instead of into `sums`."""
    offsets, means, whiteners = components
    y, r, gaps = scratch[0], scratch[1 : 1 + len(means)], scratch[1 + len(means) :]
    for b in range(len(blocks)):
        for k in range(len(means)):
            differences(blocks[b], means[k], gaps)
            log_rho(gaps, whiteners[k], offsets[k], y, r[k])
        _normalise(r, weights[b], y, log_normalisers[b])
        for k in range(len(means)):
            if len(kept):
                for n in range(BLOCK):
                    kept[b, n, k] = r[k, n]
                continue
            count = 0.0
            for n in range(BLOCK):
                count += r[k, n]
            sums.counts[k] += count
            differences(blocks[b], means[k], gaps)
            add_moments(gaps, r[k], y, sums.first[k], sums.second[k])


@summing_kernel
def _incomplete_rows(
    rows: np.ndarray,
    weights: np.ndarray,
    components: Components,
    precisions: np.ndarray,
    room: Conditionals,
    sums: Sums,
    log_normalisers: np.ndarray,
    kept: np.ndarray,
    imputed: np.ndarray,
) -> None:
    """With room in `kept`, it gets r, and `imputed` gets each cell's mean and variance."""
    missing, r, gaps, roots, _ = room
    p = precisions.shape[2]
    for n in range(len(rows)):
        m, log_normalisers[n] = condition(rows[n], components, precisions, room)
        if len(kept):
            for k in range(len(r)):
                kept[n, k] = r[k]
            for i in range(m):
                d, mean, variance = missing[i], 0.0, 0.0
                for k in range(len(r)):
                    mean += r[k] * (components.means[k, d] + gaps[k, d])
                for k in range(len(r)):
                    variance += r[k] * (components.means[k, d] + gaps[k, d] - mean) ** 2
                    for j in range(i, i + 1 if p == 1 else m):
                        variance += r[k] * roots[k, j, min(i, p - 1)] ** 2
                imputed[0, n, d], imputed[1, n, d] = mean, variance
            continue
        for k in range(len(r)):
            add_row(room, m, k, weights[n] * r[k], sums)


class RowPosterior(NamedTuple):
    log_densities: np.ndarray
    responsibilities: np.ndarray
    imputed: np.ndarray  # (2, incomplete row, feature): the missing cells' means and variances


class MixtureRows:
    """A table laid out for the E-step. It takes one copy of the data."""

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        self.is_incomplete = np.isnan(values.sum(axis=1))
        self.incomplete = np.ascontiguousarray(values[self.is_incomplete])
        self.incomplete_weights = weights[self.is_incomplete]
        self.complete = np.flatnonzero(~self.is_incomplete)
        rows = np.resize(self.complete, (-(-len(self.complete) // BLOCK), BLOCK))
        self.blocks = np.empty((len(rows), values.shape[1], BLOCK))
        for first in range(0, len(rows), 32):
            self.blocks[first : first + 32] = values[rows[first : first + 32]].mT
        self.weights = weights[rows]
        self.weights.ravel()[len(self.complete) :] = 0  # the last block is filled up with repeats

    def e_step(self, components: Components, workers: Workers) -> tuple[Moments, float]:
        """The moments of the responsibilities, and the weighted sum of the log normalisers."""
        parts, normalisers, other_normalisers = self._pass(components, workers, None)
        total = (normalisers * self.weights).sum() + other_normalisers @ self.incomplete_weights
        return moments_of(parts, components), float(total)

    def posterior(self, components: Components, workers: Workers) -> RowPosterior:
        """Each row's results, for rows of weight 1."""
        n_components, n = len(components.offsets), len(self.complete)
        kept = (
            np.empty((*self.weights.shape, n_components)),
            np.empty((len(self.incomplete), n_components)),
        )
        imputed = np.zeros((2, *self.incomplete.shape))
        _, normalisers, other_normalisers = self._pass(components, workers, (*kept, imputed))
        densities, r = (
            np.empty(len(self.is_incomplete)),
            np.empty((len(self.is_incomplete), n_components)),
        )
        densities[self.complete], densities[self.is_incomplete] = (
            normalisers.ravel()[:n],
            other_normalisers,
        )
        r[self.complete], r[self.is_incomplete] = kept[0].reshape(-1, n_components)[:n], kept[1]
        return RowPosterior(densities, r, imputed)

    def _pass(
        self, components: Components, workers: Workers, outputs: tuple[np.ndarray, ...] | None
    ) -> tuple[list[Sums], np.ndarray, np.ndarray]:
        flat = for_kernels(components)
        n_components, n_features, p = flat.whiteners.shape
        kept, other_kept, imputed = outputs or (
            np.empty((0, 0, 0)),
            np.empty((0, 0)),
            np.empty((0, 0, 0)),
        )
        normalisers, other_normalisers = (
            np.empty(self.weights.shape),
            np.empty(len(self.incomplete)),
        )

        def complete(a: int, b: int) -> Sums:
            sums, scratch = Sums.room_for(flat), np.empty((1 + n_components + n_features, BLOCK))
            _complete_rows(
                self.blocks[a:b],
                self.weights[a:b],
                flat,
                sums,
                scratch,
                normalisers[a:b],
                kept[a:b],
            )
            return sums

        def incomplete(a: int, b: int) -> Sums:
            sums, room, own = (
                Sums.room_for(flat),
                Conditionals.room_for(flat),
                np.zeros(imputed[:, a:b].shape),
            )
            rows = self.incomplete[a:b], self.incomplete_weights[a:b]
            _incomplete_rows(
                *rows, flat, precisions, room, sums, other_normalisers[a:b], other_kept[a:b], own
            )
            imputed[:, a:b] = own
            return sums

        cost = n_components * (n_features * p + 20)
        parts = workers.over_equal_rows(complete, len(self.blocks), cost * BLOCK)
        if len(self.incomplete):
            precisions = precisions_of(components)
            parts += workers.over_equal_rows(incomplete, len(self.incomplete), cost * 16)
        return parts, normalisers, other_normalisers
