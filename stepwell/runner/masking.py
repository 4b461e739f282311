"""Keeping the values of secret variables out of what a trial prints and stores."""

import base64
import html
import json
import os
import re
import string
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self
from urllib.parse import quote, quote_plus, unquote

from stepwell.spec import Spec
from stepwell.spec.secrets import (
    MASK,
    TOKENS,
    Secret,
    is_distinctive,
    is_number,
    looks_random,
    secrets_among,
    with_secrets_filled_in,
)
from stepwell.storage.access import mounted

_MASK = MASK.encode()
_MIN_WORD, _MIN_DIGITS = 6, 8
_METRIC_WORDS = "training validation evaluation testing epochs iteration accuracy"
_WORD_BYTES = (string.ascii_letters + string.digits + "_.-").encode()
_MAX_HELD = 1 << 12
_LONGEST_TOKEN = 256
# A script may fetch one by itself. A pattern that begins with fixed letters is found fast.
_TOKENS = [
    re.compile(rf"{start}(?<![a-z_-]{start}){rest}".encode()) for start, rest in TOKENS.items()
]
# Three bytes and some letters may be pixels, or a name such as hf_RobertaForTokenClassification.
# A token has many capitals, and follows a quote, a space, an equals sign or its length.
_IS_NO_CHANCE = r"(?<![A-~]{})(?=(?:[a-z0-9_-]{{0,99}}+[A-Z]){{7}})"
_CERTAIN_TOKENS = [
    re.compile(f"{start}{_IS_NO_CHANCE.format(start)}{rest}".encode()) if len(start) < 4 else usual
    for (start, rest), usual in zip(TOKENS.items(), _TOKENS, strict=True)
]


class _Rule(NamedTuple):
    pattern: re.Pattern[bytes]
    replacement: bytes
    is_certain: bool = False  # that whatever matches is the secret, even in a model's file


class Masker:
    """A value that could be something else, such as 1234, is masked only behind its name."""

    def __init__(self, metrics: str = "") -> None:
        """`metrics` holds the words by which metrics are read, which have to stay."""
        self._metrics = f"{metrics} {_METRIC_WORDS}".lower()
        self._rules: dict[bytes, _Rule] = {}  # the longest first, since one may hold another
        self._tokens = _TOKENS

    @classmethod
    def of(cls, spec: Spec) -> Self:
        """With this process's secrets, and any that a run of an earlier release has in its spec."""
        masker = cls(f"{spec.tune.metric} {spec.evaluate.metric} {spec.tune.pattern}")
        for place in range(len(spec.kubeflow.env_secrets)):
            for name, value in mounted(f"env-{place}").items():  # some are mere settings
                masker._add(Secret(name, value.strip()), is_certain=looks_random(value))
        params = {name: each for name, each in spec.train.params.items() if isinstance(each, str)}
        own = with_secrets_filled_in(spec.train.env)
        for variables in (os.environ, mounted("store"), mounted("source"), own, params):
            masker.learn(variables)
        return masker

    def learn(self, variables: Mapping[str, str]) -> None:
        for secret in secrets_among(variables):
            self._add(secret)

    def certain(self, min_length: int = 0) -> "Masker":
        """For files in which a password such as "postgres" may be data."""
        masker = Masker()
        masker._tokens = _CERTAIN_TOKENS
        masker._rules = {
            needle: rule
            for needle, rule in self._rules.items()
            if rule.is_certain and len(needle) >= min_length
        }
        return masker

    @property
    def needles(self) -> list[bytes]:
        return list(self._rules)

    @property
    def reach(self) -> int:
        """The length of the longest secret."""
        return max([_LONGEST_TOKEN, *map(len, self._rules)])

    def finds(self, data: bytes) -> bool:
        """If not, it needs no mask."""
        is_known = any(needle in data for needle in self._rules)
        return is_known or any(token.search(data) for token in self._tokens)

    def mask(self, text: bytes) -> bytes:
        for needle, rule in self._rules.items():
            if needle in text:  # which is many times faster than the pattern
                text = rule.pattern.sub(rule.replacement, text)
        for token in self._tokens:
            text = token.sub(_MASK, text)
        return text

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")

    def overwrite(self, data: bytes) -> bytes:
        """For binary formats, in which nothing may move."""
        for needle in self._rules:
            data = data.replace(needle, b"x" * len(needle))
        for token in self._tokens:
            data = token.sub(lambda found: b"x" * len(found[0]), data)
        return data

    def _add(self, secret: Secret, is_certain: bool = True) -> None:
        rules = self._rules.copy()
        for value in _spellings(secret.value):
            needle, is_metric = os.fsencode(value), value.lower() in self._metrics
            if is_distinctive(value) and not is_metric:
                rules[needle] = _Rule(re.compile(re.escape(needle)), _MASK, is_certain)
                continue
            if _is_rare(value) and not is_metric:
                is_mixed = not (value.isalpha() or value.isdecimal())
                rules[needle] = _Rule(_as_whole_word(needle), _MASK, is_certain and is_mixed)
            for before, after in _places(secret.name):
                pattern = re.escape(before + needle + after) + rb"(?![\w.])" * (not after)
                rules[before + needle + after] = _Rule(
                    re.compile(pattern), before + _MASK + after, is_certain
                )
        self._rules = {needle: rules[needle] for needle in sorted(rules, key=len, reverse=True)}


class MaskedStream:
    """It holds the last word of each part back, since that may be the start of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker, self._held = masker, b""
        self._reach = masker.reach
        self._alphabet = bytes(set(b"".join([*masker.needles, _WORD_BYTES])))

    def feed(self, part: bytes) -> bytes:
        text = self._held + part
        end = text[-self._reach - _MAX_HELD :]
        cut = len(text) - len(end) + len(end.rstrip(self._alphabet))
        if len(text) - cut < self._reach + _MAX_HELD:
            self._held = text[cut:]
            return self._masker.mask(text[:cut])
        text = self._masker.mask(text)  # the word has no end
        self._held = text[-self._reach :]
        return text[: -self._reach]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._masker.mask(held)


def _spellings(value: str) -> Iterator[str]:
    """As it is, and as the formats quote it in which scripts print and save."""
    for each in {value, unquote(value)}:
        raw = os.fsencode(each)
        forms = {
            each,
            *(json.dumps(each, ensure_ascii=only)[1:-1] for only in (True, False)),
            *(repr(each)[1:-1], repr(raw)[2:-1]),  # Python
            each.replace("'", r"'\''"),  # set -x
            *(each.replace("'", "''"), each.replace('"', '""')),  # YAML and CSV
            *(quote(raw), quote(raw, safe=""), quote_plus(raw)),
            html.escape(each),
        }
        yield from (form for form in forms if form and "\n" not in form)
    if "\n" in value:  # a private key
        yield from filter(is_distinctive, map(str.strip, value.splitlines()))
    elif is_distinctive(value):
        yield from filter(is_distinctive, _in_base64(os.fsencode(value)))


def _in_base64(value: bytes) -> Iterator[str]:
    """As in a Basic header. It depends on what stands before it, and so do its first bytes."""
    for skipped in range(3):
        rest = value[skipped:]
        yield base64.b64encode(rest[: len(rest) // 3 * 3]).decode()


def _is_rare(value: str) -> bool:
    if is_number(value):
        return value.isdecimal() and len(value) >= _MIN_DIGITS
    return len(value) >= _MIN_WORD


def _as_whole_word(needle: bytes) -> re.Pattern[bytes]:
    """No part of a longer word or number. A colour's code or a quoted newline may be before it."""
    edge, word = rb"[\w.]" if needle.isdigit() else rb"[^\W_]", re.escape(needle)
    start = rb"(?:(?<!%b%b)|(?<=\dm%b)|(?<=\\n%b))" % (edge, word, word, word)
    return re.compile(rb"%b%b(?![^\W_]|\.\d)" % (word, start))  # the word first, which is faster


def _places(name: str) -> list[tuple[bytes, bytes]]:
    """What stands before and after a value where it is sure to be the secret."""
    if not re.fullmatch(r"[\w.-]+", name):  # it has none, as in a URL
        return [(b":", b"@")]
    pairs = ((f"{name}=", ""), (f"{name}': '", "'"), (f'{name}": "', '"'))
    return [(before.encode(), after.encode()) for before, after in pairs]
