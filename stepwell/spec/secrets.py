"""Recognising a secret by its name, by its place in a text, or by its shape."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

MASK = "<masked>"  # unlike ***, it leaves YAML valid

_SURE = re.compile(
    r"""(.*_)?(\w*(password|passwd|passphrase)|secret|(api|access|secret|private)_?key
    | (auth|license|encryption|signing|account|master|wandb|openai|comet)_key
    | (api|access|auth|bearer|refresh|session|job|bot|hf|hub|github|gitlab|wandb)_?token
    | (db|mysql|pg|redis|smtp|ftp|proxy)_?(pass|pwd|pw)|sshpass)""",
    re.VERBOSE,
)
_LIKELY = re.compile(r".*token|(.*_)?(pass|pat|auth|authorization|credentials?|creds|cookie|jwt)")
_POSSIBLE = re.compile(
    r"(.*_)?(key|sig|signature|secrets|passwords|(api|access|auth)_?(keys|tokens)|webhook(_url)?)"
)
_HARMLESS = re.compile(
    r"""(use|no|ask|with|has|is|max|min|num|n|add)_.*
    | (.*_)?(pad|padding|eos|bos|unk|sep|cls|mask|start|end|stop|special|image|video|audio|class
        |placeholder|initializer|instance|prompt|blank|delimiter|per|next|first|last)_?token
    | (.*_)?(forward|backward|first|second|single|multi|low|high|band)_pass
    | (.*_)?(cache|sort|public|pub|gpg|partition|primary|run|data|dataset|s3|object)_key""",
    re.VERBOSE,
)
_QUALIFIERS = re.compile(r"(_?\d+|_(prod|dev|test|read|write|ro|rw|old|new|value|b64|base64))+$")
_SWITCH = re.compile(r"true|false|yes|no|on|off|none|null|auto|(en|dis)abled?|\d?|\W+", re.I)
_PATH = re.compile(
    r"(?![A-Za-z0-9/+]{40}$)(~\w*|\.{0,2})/.*|[a-z_.-]+(/[a-z_.-]+)+"
    r"|.*\.(json|ya?ml|txt|pem|key|env|ini|cfg|toml)"
)
_RANDOM = re.compile(r"(?<![^\W_])(?=[^\W_]*\d)(?=[^\W_]*[A-Za-z])[^\W_]{16}")

_VALUE = r"""(?:\\?"([^"\\\n]*)\\?"|'([^'\n]*)'|([^\s"'\\;&|,()\[\]]++)(?![(\[]))"""
# These look ahead only, since one may lie in another, as in --export=ALL,HF_TOKEN=...
_ASSIGNMENTS = [
    re.compile(rf"(?={before}{_VALUE})")
    for before in (
        r"(?<![\w.$-])([\w.-]{2,80})=",
        r"(?<![\w-])(--?[\w.-]{2,80})(?:[ \t]|\\\n)+(?![-<>#])",
        r"""["']([\w.-]{2,80})\\?["']\]? *[:=] *""",
    )
]
_ASSIGNMENTS.append(re.compile(r"\$\{(\w{2,80}):?[-=]([^{}]*)\}"))  # a default in the shell
_IN_PLACE = {
    # One that was generated may hold a slash, but so does what follows a port.
    "a URL's password": r"://[^\s/:@]*:([^\s/\"']+|(?!\d*/|[{$])[\w+=]*/[\w+/=]*)@(?!sha256:)",
    "a password": r"\b(?:curl\b[^\n|;]{0,500}? (?:-u|--user)[ =]?['\"]?[^\s:]+:|sshpass -p ?['\"]?)"
    r"([^\s'\"]+)",
    "a token": r"(?i)(?:authorization['\"]?: *['\"]?\w+|x-api-key:|private-token:"
    r"|wandb login(?: --\w+)*) +['\"]?([\w.~+/=][\w.~+/=-]{7,})",
}
# How each begins, and how it goes on. No data looks like these.
TOKENS = {
    "hf_": "[A-Za-z0-9]{30,}",
    "gh": r"[pousr]_[A-Za-z0-9]{30,}",
    "github_pat_": r"\w{30,}",
    "glpat-": r"[\w-]{20,}",
    "sk-": r"(?:(?:proj|ant)-[\w-]{30,}|[A-Za-z0-9]{32,})",
    "xox": r"[abp]-\d[\w-]{20,}",
    "wandb_v1_": r"\w{30,}",
}
TOKEN_SHAPES = (
    rf"\b(?:{'|'.join(map(''.join, TOKENS.items()))}"
    r"|AKIA[0-9A-Z]{16}\b|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]*)|-----BEGIN [A-Z ]*PRIVATE KEY"
)


class Secret(NamedTuple):
    name: str  # or, where it has none, what it is
    value: str


def is_secret(name: str, value: str) -> bool:
    """The less the name says, the more must the value look like one."""
    if _SWITCH.fullmatch(value) or _PATH.fullmatch(value):
        return False
    match _suspicion(name):
        case "sure":
            return True
        case "likely":
            is_word = re.fullmatch(r"[\w.~+/=:!@#%^&*-]{8,}", value) and not is_number(value)
            is_odd = len(value) >= 12 or re.search(r"\d", value)
            return bool(is_word and is_odd) or looks_random(value)
        case "possible":
            return looks_random(value)
    return False


def _suspicion(name: str) -> Literal["sure", "likely", "possible"] | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower().strip("_")
    words = _QUALIFIERS.sub("", words)
    if _HARMLESS.fullmatch(words):
        return None
    if _SURE.fullmatch(words):
        return "sure"
    if _LIKELY.fullmatch(words):
        return "likely"
    # As in HF_TOKEN_OF_LAB.
    has_more = re.search(r"(^|_)(token|secret|password|api_?key|secret_key)_(?!.*id$)", words)
    return "possible" if has_more or _POSSIBLE.fullmatch(words) else None


def looks_random(value: str) -> bool:
    return bool(_RANDOM.search(value))


def is_number(value: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", value, re.IGNORECASE))


def is_distinctive(value: str) -> bool:
    """Whether it can be no word and no number that a file holds for another reason."""
    return len(value) >= (16 if value.isalpha() else 12) and not is_number(value)


def secrets_in(text: str) -> Iterator[Secret]:
    """In a command, a URL or a connection string."""
    for pattern in _ASSIGNMENTS:
        for name, *spellings in pattern.findall(text):
            if is_secret(name, value := "".join(spellings)):
                yield Secret(name, value)
    for what, place in _IN_PLACE.items():
        yield from (Secret(what, value) for value in re.findall(place, text))
    users = filter(looks_random, re.findall(r"https?://([^\s/:@]+):?@", text))
    yield from (Secret("a token", each) for each in (*users, *re.findall(TOKEN_SHAPES, text)))


def secrets_among(variables: Mapping[str, str]) -> Iterator[Secret]:
    for name, value in variables.items():
        if is_secret(name, value.strip()):
            yield Secret(name, value.strip())
        yield from secrets_in(value)


def with_secrets_filled_in(variables: Mapping[str, str]) -> dict[str, str]:
    """A spec can only refer to a secret, as in postgres://bob:$PW@host. Any other $ stays."""

    def filled_in(name: str, value: str) -> str:
        expanded = os.path.expandvars(value)
        found = secrets_among({name: expanded})
        return expanded if any(secret.value not in value for secret in found) else value

    return {name: filled_in(name, value) for name, value in variables.items()}


def secrets_in_shell() -> list[Secret]:
    """Those that can be recognised wherever they stand."""
    distinctive = (secret for secret in secrets_among(os.environ) if is_distinctive(secret.value))
    return [secret for secret in distinctive if re.search(r"\d", secret.value)]
