"""The texts of a stream's labels."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from layerscope.trace.readers.armnn.pipe.arrays import Ints, first_of_each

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
