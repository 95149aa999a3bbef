"""Checked containers for data, file readers and example data."""

from ppl_models.data import examples
from ppl_models.data.corpus import Corpus
from ppl_models.data.text import Tokenizer

__all__ = ["Corpus", "Tokenizer", "examples"]
