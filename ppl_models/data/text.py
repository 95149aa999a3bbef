"""From text to words."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import regex

from ppl_models.checks import flag, whole_number
from ppl_models.data.stop_words import ENGLISH

# Marks (Indic vowel signs, Arabic and Hebrew points) and the zero-width joiners belong to a word.
# An apostrophe, a Catalan middle dot or a Hebrew geresh joins letters; "." and "," join digits.
_PART = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}\u200c\u200d]*"
WORD = rf"{_PART}(?:(?:['\u00b7\u05f3\u05f4]|(?<=\d)[.,](?=\d)){_PART})*"

_NUMBER = regex.compile(r"[\p{N}.,']+(?:st|nd|rd|th|s)?", regex.IGNORECASE)
_CONTRACTION = regex.compile(
    r"^\w+n't(?:'ve)?$"  # only auxiliary verbs take n't
    r"|(?:'(?:s|re|ve|ll|d|m))+$"
    r"|^(?:[cdjlmnst]|qu|un|dell|nell|all|dall|sull)'(?=[aeiouhy\u00e0-\u00fc\u0153])",
    regex.IGNORECASE,
)


@dataclass(frozen=True)
class Tokenizer:
    """How text becomes words. A corpus keeps its tokenizer, so new text is treated alike.

    lowercase: fold case.
    stop_words: "english", a collection of words, or None.
    keep_numbers: keep 1990, 3.14, 21st and 1960s.
    keep_contractions: keep "nation's" and "don't" as written. Otherwise the first becomes
        "nation" and the second goes.
    min_length: shorter words go, in alphabets with case; one Chinese or Korean sign can be a word.
    pattern: a regular expression, without capturing groups, that matches one word.
    """

    lowercase: bool = True
    stop_words: str | Iterable[str] | None = "english"
    keep_numbers: bool = False
    keep_contractions: bool = False
    min_length: int = 2
    pattern: str = WORD

    def __post_init__(self) -> None:
        for name in ("lowercase", "keep_numbers", "keep_contractions"):
            object.__setattr__(self, name, flag(name, getattr(self, name)))
        object.__setattr__(self, "min_length", whole_number("min_length", self.min_length))
        if isinstance(self.stop_words, str) and self.stop_words != "english":
            raise ValueError(
                f'stop_words must be "english", a list of words or None, not {self.stop_words!r}'
            )
        words = ENGLISH if isinstance(self.stop_words, str) else self.stop_words
        folded = (self.normalise(word).lower() for word in (() if words is None else words))
        object.__setattr__(self, "stop_words", frozenset(folded))
        try:
            groups = regex.compile(self.pattern).groups
        except regex.error as error:
            raise ValueError(f"pattern is not a regular expression: {error}") from None
        if groups:
            raise ValueError("pattern must have no capturing groups; write (?:...) instead")

    def normalise(self, text: str) -> str:
        """One spelling for text that looks the same: accents, curly apostrophes, soft hyphens."""
        text = unicodedata.normalize("NFC", text).replace("\u2019", "'").replace("\u00ad", "")
        return text.lower() if self.lowercase else text

    def split(self, texts: Iterable[str]) -> Iterator[list[str]]:
        """Each text's tokens, before any is removed."""
        find = regex.compile(self.pattern).findall
        return (find(self.normalise(text), concurrent=False) for text in texts)

    def judge(self, token: str) -> tuple[str, str | None]:
        """The word that a token stands for, and why it goes (None if it stays)."""
        if "'" in token and not self.keep_contractions:
            if not (stem := _CONTRACTION.sub("", token)):
                return token, "contraction"
            token = stem
        if token[:1].isnumeric() and _NUMBER.fullmatch(token):
            return token, None if self.keep_numbers else "number"
        if token.lower() in (self.stop_words or ()):
            return token, "stop word"
        if not token or (len(token) < self.min_length and token.lower() != token.upper()):
            return token, "short"
        return token, None
