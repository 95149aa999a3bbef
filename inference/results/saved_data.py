"""A fit's training data as arrays and JSON, for its file."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from inference.results.tables import decode_index, decode_table, encode_index, encode_table
from ppl_models.data import Corpus, Covariance, Tokenizer
from ppl_models.data.table import Table


def options_of(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def encode(data: Corpus | Table | Covariance) -> tuple[xr.Dataset, dict[str, Any]]:
    if isinstance(data, Corpus):
        return _encode_corpus(data)
    labels: dict[str, Any] = {"columns": encode_index(data.columns)}
    if isinstance(data, Covariance):
        return xr.Dataset({"covariance": (("feature", "feature_2"), data.covariance)}), labels | {
            "n": data.n
        }
    arrays = (
        _sparse_arrays(data.values, "values")
        if data.is_sparse
        else xr.Dataset({"values": (("row", "feature"), data.values)})
    )
    if data.weights is not None:
        arrays["weights"] = "row", data.weights
    return arrays, labels | {"index": encode_index(data.index)}


def decode(arrays: xr.Dataset, labels: dict[str, Any]) -> Corpus | Table | Covariance:
    if "vocabulary" in labels:
        return _decode_corpus(arrays, labels)
    columns = decode_index(labels["columns"])
    if "covariance" in arrays:
        return Covariance(pd.DataFrame(arrays["covariance"].values, columns=columns), labels["n"])
    index, values = decode_index(labels["index"]), arrays["values"].values
    if "row_starts" in arrays:
        values = _sparse_matrix(values, arrays, len(index), len(columns))
    return Table(values, columns, index, arrays["weights"].values if "weights" in arrays else None)


def _sparse_arrays(matrix: csr_array, name: str) -> xr.Dataset:
    structure = {
        "row_starts": ("row_start", matrix.indptr),
        "columns": ("entry", matrix.indices.astype(np.int32)),
    }
    return xr.Dataset(structure | {name: ("entry", matrix.data)})


def _sparse_matrix(values: np.ndarray, arrays: xr.Dataset, *shape: int) -> csr_array:
    matrix = csr_array((values, arrays["columns"].values, arrays["row_starts"].values), shape=shape)
    matrix.check_format()  # kernels trust the indices
    return matrix


def _encode_corpus(corpus: Corpus) -> tuple[xr.Dataset, dict[str, Any]]:
    arrays = _sparse_arrays(corpus.counts.astype(np.int32), "counts")
    if corpus.sequence is not None:
        arrays["sequence"] = "token", corpus.sequence
    tokenizer = corpus.tokenizer and options_of(corpus.tokenizer)
    labels = {
        "vocabulary": encode_index(corpus.vocabulary),
        "metadata": encode_table(corpus.metadata),
        "removed": encode_table(corpus.removed),
        "tokenizer": tokenizer and tokenizer | {"stop_words": sorted(tokenizer["stop_words"])},
    }
    return arrays, labels


def _decode_corpus(arrays: xr.Dataset, labels: dict[str, Any]) -> Corpus:
    vocabulary, metadata = decode_index(labels["vocabulary"]), decode_table(labels["metadata"])
    return Corpus(
        _sparse_matrix(
            arrays["counts"].values.astype(np.int64), arrays, len(metadata), len(vocabulary)
        ),
        vocabulary,
        metadata,
        arrays["sequence"].values if "sequence" in arrays else None,
        labels["tokenizer"] and Tokenizer(**labels["tokenizer"]),
        decode_table(labels["removed"]),
    )
