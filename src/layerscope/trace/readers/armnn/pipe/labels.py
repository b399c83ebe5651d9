"""The texts of a stream's labels, and the GUIDs that it uses for the well-known ones."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.readers.armnn.pipe.arrays import Ints, first_of_each
from layerscope.wire.labels import END_CLASS_GUID, START_CLASS_GUID, WellKnown

Vocabulary = dict[WellKnown, int]
"""START_OF_LIFE and END_OF_LIFE stand for the event classes of those names."""

_CLASSES = {WellKnown.START_OF_LIFE: START_CLASS_GUID, WellKnown.END_OF_LIFE: END_CLASS_GUID}
_BY_TEXT = {word.value: word for word in WellKnown}
_LINKED = ("type", "name", "backendId", "child", "execution_of", "start_of_life", "end_of_life")
_FEW = 10_000


def label_texts(guids: Ints, text: NDArray[np.uint8], references: Sequence[Ints] = ()) -> dict[int, str]:
    """Returns the text of each GUID. `text` has a NUL after each label. The first declaration counts.

    Of many labels, only those that `references` mention are made into strings.
    """
    # Arm NN declares the backend's name again for each inference.
    rows = np.flatnonzero(np.diff(guids, prepend=guids[:1] + 1))
    if references and len(rows) > _FEW:
        wanted = pl.concat(pl.Series(column).unique() for column in references)
        rows = rows[pl.Series(guids[rows]).is_in(wanted.implode()).to_numpy()]
    rows = rows[first_of_each(guids[rows])]
    ends = np.flatnonzero(text == 0)
    starts = np.where(rows > 0, ends[rows - 1] + 1, 0)
    places = zip(guids[rows].tolist(), starts.tolist(), ends[rows].tolist(), strict=True)
    return {guid: str(text.data[start:end], errors="replace") for guid, start, end in places}


def signed(guid: int) -> int:
    """Kernels hold GUIDs in signed integers."""
    return guid - (1 << 64) if guid >> 63 else guid


_USUAL = {word: signed(_CLASSES.get(word, word.guid)) for word in WellKnown}


def vocabulary(labels: Mapping[int, str], class_names: Mapping[int, int]) -> Vocabulary:
    """A word that is not declared keeps its usual GUID, so that losing one packet does not lose the rest."""
    declared: Vocabulary = {}
    for guid, text in labels.items():
        if text in _BY_TEXT and _BY_TEXT[text] not in _CLASSES:
            declared.setdefault(_BY_TEXT[text], guid)
    for guid, name in class_names.items():
        if (word := _BY_TEXT.get(labels.get(name, ""))) in _CLASSES:
            declared.setdefault(WellKnown(word), guid)
    return _USUAL | declared


def link_words(words: Vocabulary) -> Ints:
    """Returns what the `link` kernel needs, in its order."""
    return np.array([words[WellKnown(text)] for text in (*_LINKED, "workload_execution")], np.int64)
