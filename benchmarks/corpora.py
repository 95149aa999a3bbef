"""The benchmark corpora. docs/benchmarks.md says where to get them."""

import tarfile

from ppl_models.data import Corpus

NAMES = ["ap", "nips", "20newsgroups"]


def read(folder, name):
    if name == "ap":
        return Corpus.read(folder / "ap" / "ap.dat")
    if name == "nips":
        return Corpus.read(folder / "nips" / "docword.nips.txt.gz")
    with tarfile.open(folder / "20newsgroups" / "20news-bydate.tar.gz") as archive:
        posts = [archive.extractfile(m).read().decode("latin-1") for m in archive if m.isfile()]
    return Corpus.from_texts(posts)
