"""Checked containers for data, file readers and example data."""

from ppl_models.data import examples
from ppl_models.data.cooccurrences import Cooccurrences
from ppl_models.data.corpus import Corpus
from ppl_models.data.ratings import Ratings
from ppl_models.data.sequences import Sequences
from ppl_models.data.stream import Stream
from ppl_models.data.table import Covariance
from ppl_models.data.table_files import read_table
from ppl_models.data.text import Tokenizer

__all__ = [
    "Cooccurrences",
    "Corpus",
    "Covariance",
    "Ratings",
    "Sequences",
    "Stream",
    "Tokenizer",
    "examples",
    "read_table",
]
