"""A container's command and args as a line for bash.

Katib's webhook joins them with spaces and hands them to sh. We keep each entry one word, so that
text stays text, apart from the few forms that make sense only to a shell.
"""

import re
import shlex

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.converting.words import (
    Parameter,
    Variable,
    Word,
    joined,
    quoted,
    replaced,
    spaced,
    text_of,
)
from stepwell.spec.placeholders import GIVEN, Template
from stepwell.spec.quoting import ANSI_C, LITERAL_TEXT, QUOTES, TEXT, contexts

_SHELL = re.compile(r"(/usr)?(/bin/)?(ba|da)?sh")
_OPERATORS = ("&&", "||", "|", ";", ">", ">>", "2>&1")
_FLAG_AND_VALUE = re.compile(r"--?[A-Za-z][\w.-]* [^\s'\"]+")
_IN_QUOTES = re.compile(r"""(--?[A-Za-z][\w.-]*=)?(['"])(?:(?!\2).)*\2""")
_SHELL_SYNTAX = re.compile(r"""[\s$`'"\\;&|<>*]""")


def command_line(words: dict[Field, Word], draft: Draft) -> str:
    first, *rest = words.values()
    texts = list(map(text_of, words.values()))
    is_shell = _SHELL.fullmatch(texts[0]) and rest[1:] and re.fullmatch(r"-[eux]*c[eux]*", texts[1])
    if is_shell and texts[0] in ("sh", "bash") and texts[1] == "-c" and "$@" not in texts[2]:
        return _script(first, joined(spaced(rest[1:])), draft)
    if is_shell and len(rest) == 2:
        options = texts[1].replace("c", "").removeprefix("-")
        return _script(first, joined([f"set -{options}\n" * bool(options), *rest[1]]), draft)
    if re.search(r"\s", texts[0]):
        return _script(["sh"], spaced(words.values()), draft)
    return " ".join(_word(field, word, draft) for field, word in words.items())


def _word(field: Field, word: Word, draft: Draft) -> str:
    text = text_of(word)
    if text in _OPERATORS:
        return text
    if _FLAG_AND_VALUE.fullmatch(text):
        flag, _, start = str(word[0]).partition(" ")
        return f"{quoted([flag])} {_word(field, joined([start, *word[1:]]), draft)}"
    if found := _IN_QUOTES.fullmatch(text):
        return quoted(replaced(word, found[2], lambda _: []))
    _note_shell_syntax([text, *_choices(word, draft)], field, draft)
    return quoted(word)


def _note_shell_syntax(texts: list[str], origin: Field, draft: Draft) -> None:
    if any(map(_SHELL_SYNTAX.search, texts)):
        draft.note(origin, "arrives as one word, unchanged. Under Katib a shell read it first.")


def _choices(word: Word, draft: Draft) -> list[str]:
    """The texts that its parameters can be."""
    dimensions = [draft.parameters[each.name] for each in word if isinstance(each, Parameter)]
    return [each for choices in dimensions for each in choices if isinstance(each, str)]


def _script(shell: Word, script: Word, draft: Draft) -> str:
    """As the command itself, in which Stepwell quotes each value to suit where it stands."""
    text = text_of(script).strip()
    braces = Template(text, dict.fromkeys(draft.parameters), GIVEN).placeholders
    if any(each.form != "other" for each in braces):  # such as {lr} in Python's own f-string
        return _pasted(shell, script, draft)
    line = ""
    for piece in script:
        *_, (_, context) = contexts(line)
        is_hidden = isinstance(piece, Variable) and context in ("'", ANSI_C, LITERAL_TEXT)
        if is_hidden or (not isinstance(piece, str) and line.endswith(("$", "\\"))):
            return _pasted(shell, script, draft)
        if isinstance(piece, Parameter) and context not in (*QUOTES, TEXT, LITERAL_TEXT):
            _note_shell_syntax(_choices([piece], draft), draft.origin_of(piece.name), draft)
        if isinstance(piece, Variable) and context in ('"', TEXT):
            line += f"${{{piece.name}}}"
        else:
            line += str(piece)
    # sh goes on after a command that fails, and scripts rely on it.
    is_strict = re.match(r"set -\w*e", text) or not re.search(r";|(?<!\\)\n", text)
    return ("" if is_strict else "set +e\n") + line.strip()


def _pasted(shell: Word, script: Word, draft: Draft) -> str:
    """In a shell of its own, with the values put into its text, as Katib does."""
    for name in (piece.name for piece in script if isinstance(piece, Parameter)):
        for choice in _choices([Parameter(name)], draft):
            if shlex.quote(choice) != choice:
                raise draft.origin_of(name).mistake(
                    f"the shell would read {choice!r:.60} as part of the script. Pass this "
                    "parameter in env instead."
                )
    return f"{quoted(shell)} -c {quoted(script)}"
