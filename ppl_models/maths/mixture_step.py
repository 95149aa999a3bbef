"""The E-step of a Gaussian mixture, shared by EM, variational EM and the queries.

    r_nk ∝ ρ_k(x_n),    log ρ_k(x) = offset_k - ½ |W_k (x - mean_k)|²

One pass gives each row's normaliser and the moments of r. No array of rows by components is kept.
Complete rows are held 128 at a time, feature by feature, so that every loop runs along the rows.

Missing cells m are integrated out. With the precision Λ = WᵀW, they are Normal with covariance
Λ_mm⁻¹ and the mean x̂ that maximises ρ, and ∫ ρ dx_m = ρ(x̂) |2π Λ_mm⁻¹|^½.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ppl_models.maths.compiled import summing_kernel
from ppl_models.maths.linear import invert_cholesky
from ppl_models.maths.normal_wishart import LOG_2PI, Components, Moments, outer_blocks
from ppl_models.maths.special import exp, log
from ppl_models.maths.workers import Workers

_BLOCK = 128
_NEGLIGIBLE = -300.0  # a responsibility below e to this power is 0; it would slow sums to a crawl


class Sums(NamedTuple):
    """Σ r, Σ r (x - mean) and the lower triangle of Σ r (x - mean)(x - mean)ᵀ, by component."""

    counts: np.ndarray
    first: np.ndarray
    second: np.ndarray  # (component, feature, p)


@summing_kernel
def _differences(block: np.ndarray, mean: np.ndarray, out: np.ndarray) -> None:
    for d in range(len(block)):
        centre = mean[d]
        for n in range(_BLOCK):
            out[d, n] = block[d, n] - centre


@summing_kernel
def _log_rho(
    gaps: np.ndarray, whitener: np.ndarray, offset: float, y: np.ndarray, out: np.ndarray
) -> None:
    for n in range(_BLOCK):
        out[n] = offset
    for i in range(len(whitener)):
        row, own = whitener[i], gaps[i]
        diagonal = row[min(i, len(row) - 1)]
        for n in range(_BLOCK):
            y[n] = diagonal * own[n]
        below = i if len(row) > 1 else 0
        for j in range(0, below - 3, 4):
            w0, w1, w2, w3 = row[j], row[j + 1], row[j + 2], row[j + 3]
            g0, g1, g2, g3 = gaps[j], gaps[j + 1], gaps[j + 2], gaps[j + 3]
            for n in range(_BLOCK):
                y[n] += w0 * g0[n] + w1 * g1[n] + w2 * g2[n] + w3 * g3[n]
        for j in range(below - below % 4, below):
            w0, g0 = row[j], gaps[j]
            for n in range(_BLOCK):
                y[n] += w0 * g0[n]
        for n in range(_BLOCK):
            out[n] -= 0.5 * y[n] * y[n]


@summing_kernel
def _normalise(r: np.ndarray, weights: np.ndarray, totals: np.ndarray, out: np.ndarray) -> None:
    """Turn log ρ into weighted responsibilities, and put each row's log normaliser in `out`."""
    for n in range(_BLOCK):
        out[n], totals[n] = r[0, n], 0.0
    for k in range(1, len(r)):
        for n in range(_BLOCK):
            out[n] = max(out[n], r[k, n])
    for k in range(len(r)):
        for n in range(_BLOCK):
            gap = r[k, n] - out[n]
            r[k, n] = exp(max(gap, _NEGLIGIBLE)) * (gap > _NEGLIGIBLE)
            totals[n] += r[k, n]
    for n in range(_BLOCK):
        out[n] += log(totals[n])
        totals[n] = weights[n] / totals[n]
    for k in range(len(r)):
        for n in range(_BLOCK):
            r[k, n] *= totals[n]


@summing_kernel
def _add_moments(
    gaps: np.ndarray, r: np.ndarray, y: np.ndarray, first: np.ndarray, second: np.ndarray
) -> None:
    for i in range(len(first)):
        row, own, linear, square = second[i], gaps[i], 0.0, 0.0
        for n in range(_BLOCK):
            y[n] = r[n] * own[n]
            linear, square = linear + y[n], square + y[n] * own[n]
        first[i] += linear
        row[min(i, len(row) - 1)] += square
        below = i if len(row) > 1 else 0
        for j in range(0, below - 3, 4):
            g0, g1, g2, g3 = gaps[j], gaps[j + 1], gaps[j + 2], gaps[j + 3]
            s0 = s1 = s2 = s3 = 0.0
            for n in range(_BLOCK):
                s0, s1, s2, s3 = (
                    s0 + y[n] * g0[n],
                    s1 + y[n] * g1[n],
                    s2 + y[n] * g2[n],
                    s3 + y[n] * g3[n],
                )
            row[j], row[j + 1] = row[j] + s0, row[j + 1] + s1
            row[j + 2], row[j + 3] = row[j + 2] + s2, row[j + 3] + s3
        for j in range(below - below % 4, below):
            g0, s0 = gaps[j], 0.0
            for n in range(_BLOCK):
                s0 += y[n] * g0[n]
            row[j] += s0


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
            _differences(blocks[b], means[k], gaps)
            _log_rho(gaps, whiteners[k], offsets[k], y, r[k])
        _normalise(r, weights[b], y, log_normalisers[b])
        for k in range(len(means)):
            if len(kept):
                for n in range(_BLOCK):
                    kept[b, n, k] = r[k, n]
                continue
            count = 0.0
            for n in range(_BLOCK):
                count += r[k, n]
            sums.counts[k] += count
            _differences(blocks[b], means[k], gaps)
            _add_moments(gaps, r[k], y, sums.first[k], sums.second[k])


class Conditionals(NamedTuple):
    """One incomplete row under each component."""

    missing: np.ndarray  # the numbers of its missing cells
    r: np.ndarray  # (component,)
    gaps: np.ndarray  # (component, feature): x̂ - mean
    roots: np.ndarray  # (component, missing, p): U with UᵀU = Λ_mm⁻¹
    scratch: np.ndarray

    @classmethod
    def room_for(cls, components: Components) -> "Conditionals":
        (n_components, n_features), p = components.means.shape, components.whiteners.shape[-1]
        roots, scratch = np.zeros((n_components, n_features, p)), np.zeros((p + 2, p))
        return cls(
            np.zeros(n_features, np.int64),
            np.zeros(n_components),
            np.zeros_like(components.means),
            roots,
            scratch,
        )


@summing_kernel
def condition(
    x: np.ndarray, components: Components, precisions: np.ndarray, out: Conditionals
) -> tuple[int, float]:
    """Fill `out` for the row x. Returns its number of missing cells, and its log normaliser."""
    offsets, means, whiteners = components
    missing, r, gaps, roots, scratch = out
    n_features, p, m = len(x), precisions.shape[2], 0
    for d in range(n_features):
        if np.isnan(x[d]):
            missing[m] = d
            m += 1
    for k in range(len(means)):
        gap, root, precision = gaps[k], roots[k], precisions[k]
        r[k] = offsets[k] + m * LOG_2PI / 2
        for d in range(n_features):
            gap[d] = 0.0 if np.isnan(x[d]) else x[d] - means[k, d]
        if p == 1:
            for i in range(m):
                root[i, 0] = 1 / whiteners[k, missing[i], 0]
                r[k] += np.log(root[i, 0])
        else:
            pull, half = scratch[p], scratch[p + 1]
            for i in range(m):
                pull[i] = 0
                for d in range(n_features):
                    pull[i] -= precision[missing[i], d] * gap[d]
                for j in range(i + 1):
                    scratch[i, j] = precision[missing[i], missing[j]]
            r[k] -= invert_cholesky(scratch, m, root)
            for i in range(m):
                half[i] = 0
                for j in range(i + 1):
                    half[i] += root[i, j] * pull[j]
                for j in range(i + 1):
                    gap[missing[j]] += root[i, j] * half[i]
        for i in range(n_features):
            y, first = 0.0, i if p == 1 else 0
            for j in range(i + 1 - first):
                y += whiteners[k, i, j] * gap[first + j]
            r[k] -= y * y / 2
    top, total = -np.inf, 0.0
    for k in range(len(r)):
        top = max(top, r[k])
    for k in range(len(r)):
        r[k] = np.exp(r[k] - top)
        total += r[k]
    for k in range(len(r)):
        r[k] /= total
    return m, top + np.log(total)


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
    n_features, p = precisions.shape[1:]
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
            weight, gap, second = weights[n] * r[k], gaps[k], sums.second[k]
            sums.counts[k] += weight
            for i in range(n_features):
                sums.first[k, i] += weight * gap[i]
                first = i if p == 1 else 0
                for j in range(i + 1 - first):
                    second[i, j] += weight * gap[i] * gap[first + j]
            for a in range(m):  # the covariance of the missing cells
                if p == 1:
                    second[missing[a], 0] += weight * roots[k, a, 0] ** 2
                    continue
                for i in range(a + 1):
                    for j in range(i + 1):
                        second[missing[i], missing[j]] += weight * roots[k, a, i] * roots[k, a, j]


def for_kernels(components: Components) -> Components:
    """With whiteners of shape (component, feature, p)."""
    offsets, means, whiteners = components
    return Components(offsets, np.array(means, order="C"), whiteners.reshape(*means.shape, -1))


def precisions_of(components: Components) -> np.ndarray:
    whiteners = components.whiteners
    return (whiteners.mT @ whiteners).reshape(*components.means.shape, -1)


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
        rows = np.resize(self.complete, (-(-len(self.complete) // _BLOCK), _BLOCK))
        self.blocks = np.empty((len(rows), values.shape[1], _BLOCK))
        for first in range(0, len(rows), 32):
            self.blocks[first : first + 32] = values[rows[first : first + 32]].mT
        self.weights = weights[rows]
        self.weights.ravel()[len(self.complete) :] = 0  # the last block is filled up with repeats

    def e_step(self, components: Components, workers: Workers) -> tuple[Moments, float]:
        """The moments of the responsibilities, and the weighted sum of the log normalisers."""
        parts, normalisers, other_normalisers = self._pass(components, workers, None)
        counts, first, second = (reduce(np.add, arrays) for arrays in zip(*parts, strict=True))
        second = second.reshape(components.whiteners.shape)
        second = second + second.mT - second * np.eye(second.shape[-1])
        shift = first / np.maximum(counts, 1e-300)[:, None]
        scatter = second - outer_blocks(first, shift, second.shape[-1])
        total = (normalisers * self.weights).sum() + other_normalisers @ self.incomplete_weights
        return Moments(counts, components.means + shift, scatter), float(total)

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

        def zeros() -> Sums:
            return Sums(
                np.zeros(n_components), np.zeros(flat.means.shape), np.zeros(flat.whiteners.shape)
            )

        def complete(a: int, b: int) -> Sums:
            sums, scratch = zeros(), np.empty((1 + n_components + n_features, _BLOCK))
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
            sums, room, own = zeros(), Conditionals.room_for(flat), np.zeros(imputed[:, a:b].shape)
            rows = self.incomplete[a:b], self.incomplete_weights[a:b]
            _incomplete_rows(
                *rows, flat, precisions, room, sums, other_normalisers[a:b], other_kept[a:b], own
            )
            imputed[:, a:b] = own
            return sums

        cost = n_components * (n_features * p + 20)
        parts = workers.over_equal_rows(complete, len(self.blocks), cost * _BLOCK)
        if len(self.incomplete):
            precisions = precisions_of(components)
            parts += workers.over_equal_rows(incomplete, len(self.incomplete), cost * 16)
        return parts, normalisers, other_normalisers
