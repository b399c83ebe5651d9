"""Which GUIDs a stream uses for the well-known labels."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from layerscope.trace.readers.armnn.pipe.arrays import Ints
from layerscope.wire.labels import END_CLASS_GUID, START_CLASS_GUID, WellKnown

Vocabulary = dict[WellKnown, int]
"""START_OF_LIFE and END_OF_LIFE stand for the event classes of those names."""

_CLASSES = {WellKnown.START_OF_LIFE: START_CLASS_GUID, WellKnown.END_OF_LIFE: END_CLASS_GUID}
_BY_TEXT = {word.value: word for word in WellKnown}
_LINKED = ("type", "name", "backendId", "child", "execution_of", "start_of_life", "end_of_life")


def signed(guid: int) -> int:
    """Kernels hold GUIDs in signed integers."""
    return guid - (1 << 64) if guid >> 63 else guid


@cache
def _usual() -> Vocabulary:
    return {word: signed(_CLASSES.get(word, word.guid)) for word in WellKnown}


def vocabulary(labels: Mapping[int, str], class_names: Mapping[int, int]) -> Vocabulary:
    """A word that is not declared keeps its usual GUID, so that losing one packet does not lose the rest."""
    declared: Vocabulary = {}
    for guid, text in labels.items():
        if text in _BY_TEXT and _BY_TEXT[text] not in _CLASSES:
            declared.setdefault(_BY_TEXT[text], guid)
    for guid, name in class_names.items():
        if (word := _BY_TEXT.get(labels.get(name, ""))) in _CLASSES:
            declared.setdefault(WellKnown(word), guid)
    return _usual() | declared


def link_words(words: Vocabulary) -> Ints:
    """Returns what the `link` kernel needs, in its order."""
    return np.array([words[WellKnown(text)] for text in (*_LINKED, "workload_execution")], np.int64)
