"""Naming a line's values by all the words that qualify them, and telling them from prose."""

import re
from collections.abc import Iterable, Iterator, Sequence

from stepwell.runner.metrics.names import FILLERS, Name, split_word, words_in
from stepwell.runner.metrics.pairs import Label
from stepwell.runner.metrics.query import Query
from stepwell.spec.objective import usual_goal

_REMARK = re.compile(r"(?i) ?[(\[]| (?:on|for|of|in|over|at|after) ")
# A sentence with one of these speaks of the metric, and gives another number.
_PROSE = frozenset(
    """target threshold goal expect expected require required since without until if when monitor
    monitoring patience below above chance reaches should must want need needs will
    """.split()  # noqa: SIM905
)
SPLIT_FIELDS = ("split", "subset", "set", "dataset", "phase", "stage", "mode")
TWO_SPLITS = re.compile(r"(?i)\btrain(ing)?/(val|test|eval|dev)[a-z]*\b")  # and two values
_PAST = frozenset(("finished", "done", "complete", "completed", "after", "ended", "stopped"))
_STEP_WORDS = ("epoch", "step", "iter")
_LINE_QUALIFIERS = ("fold", "batch", "best")
_PRAISE = (
    "new",
    "best",
    "better",
    "improved",
    "saving",
    "saved",
    "checkpoint",
    "early",
    "stopping",
)
# After a value, these name another one. Other remarks there are on the moment: "0.3 (best)".
_VARIANTS = frozenset(
    """ema swa tta teacher ensemble quantized pruned smoothed balanced adversarial std baseline
    random majority dummy reference initial previous target expected
    """.split()  # noqa: SIM905
)
_LISTS = {"results", "metrics", "scores", "performance", "report", "summary", "stats"}
_HEADING_WORDS = FILLERS | _LISTS | {"running", "starting", "best", "phase", "loop"}


def split_in(words: Iterable[str]) -> str:
    """The word that names a split, as it is spelt. Not in "Training finished"."""
    single = [word for word in _without_past_training([*words]) if len(words_in(word)) == 1]
    last = split_word(words_in(" ".join(single)))
    return next((word for word in reversed(single) if words_in(word) == (last,)), "")


def heading_split(line: str) -> str:
    """The "Training..." that announces the loop is none: all that follows would be below it."""
    words = re.findall(r"[^\W\d]+", line)
    split, others = split_in(words), {word.lower() for word in words if not split_in([word])}
    is_a_list = line.rstrip().endswith((":", "{")) or others & _LISTS
    if words_in(split) == ("train",):
        return split if is_a_list and others <= _HEADING_WORDS - _PAST else ""
    unknown = others - (_HEADING_WORDS - _PAST)
    return split if len(unknown) <= bool(is_a_list) else ""


def names_of(
    query: Query, labels: Sequence[Label], split: str, is_new_step: bool
) -> Iterator[Name | None]:
    """What stands before the first value, such as "Test set:", holds for all of them.

    So does the split in "Val loss: 1, acc: 2", but not that in "val_loss=1 acc=2".
    """
    context: list[str] = []
    named: set[str] = set()  # since the split was last given
    for place, label in enumerate(_with_subjects(labels)):
        lead = label.lead
        if is_new_step and not place:  # "New best! Epoch 3: ..." is that epoch's own report
            lead = tuple(word for word in lead if word.lower() not in _PRAISE)
        if given := split_in([label.remark]) or split_in(lead):
            split, named = given, set()
        *words, last = label.phrase.split() or [""]
        is_repeated = last.lower() in named
        context = [*context, *_qualifiers_in(lead, takes_all=not place or is_repeated)]
        own = [label.remark] if label.remark.lower() in _VARIANTS else []
        own += [split] if split and not is_repeated else []
        yield _name(query, label, [*context, *own])
        words += [last] * label.is_progress
        is_heading = label.is_progress or last.lower() in FILLERS
        if (is_heading or usual_goal(label.phrase)) and (given := split_in(words)):
            split, named = given, set()
        elif split_word(words_in(last)) not in ("", split_word(words_in(split))):
            split = ""
        named.add(last.lower())


def _with_subjects(labels: Sequence[Label]) -> Iterator[Label]:
    """In "Loss: train 0.3, val 0.5", each is a loss."""
    subject: list[str] = []
    for label in labels:
        words = label.phrase.split()
        if label.is_progress or len(words) != 1 or not split_in(words):
            subject = (
                [word for word in words if not split_in([word])] if split_in(words[-1:]) else []
            )
            yield label
        else:
            subject = [*label.lead[-1:]] or subject
            yield label._replace(lead=label.lead[:-1], phrase=" ".join([*words, *subject]))


def _qualifiers_in(lead: Sequence[str], takes_all: bool) -> list[str]:
    """After a step or a value, an unknown word is a remark on the moment, such as "improved"."""
    lowered = [word.lower() for word in lead]
    free = min((lowered.index(w) for w in _STEP_WORDS if w in lowered), default=len(lead))
    return [
        word
        for place, word in enumerate(lead)
        if (word.lower() in _LINE_QUALIFIERS or (takes_all and place < free))
        and not split_in([word])
    ]


def _name(query: Query, label: Label, context: Sequence[str]) -> Name | None:
    """With the metric's own word last, so that "Accuracy on test" is "test Accuracy"."""
    phrase = label.phrase
    if TWO_SPLITS.search(phrase) or _PROSE & {*words_in(phrase)} - query.words:
        return None
    head, *remarks = _REMARK.split(phrase.rstrip(")]"))
    kept = _without_past_training(re.findall(r"[^\s()\[\]]+", phrase))
    if query.name(phrase).is_spelt(query.wanted):
        head, remarks = " ".join(kept), []
    own = [word for word in head.split() if word in kept]
    own = [word for word in own if word.lower() not in FILLERS - query.words]
    if not own or not (label.has_sign or _stands_alone(query, " ".join(own))):
        return None
    words = [*context, *(word for word in " ".join(remarks).split() if word in kept)]
    words = [word for word in words if word.lower() not in FILLERS | _PAST]
    if split_word(words_in(" ".join(own))):
        words = [word for word in words if not split_in([word]) and word.lower() != "batch"]
    return query.name(" ".join([*dict.fromkeys(words), *own]))


def _stands_alone(query: Query, words: str) -> bool:
    """Without a sign, other words before the name make a sentence: "Resumed from loss 0.3"."""
    name = query.name(words)
    extras = name.extras(query.wanted)
    return len(name.parts) == 1 if extras is None else extras.isdisjoint(name.parts)


def _without_past_training(words: list[str]) -> list[str]:
    is_past = _PAST & {word.lower() for word in words}
    return [word for word in words if not (is_past and word.lower() == "training")]
