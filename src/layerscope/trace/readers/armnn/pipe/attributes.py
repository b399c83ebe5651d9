"""Looks up the values that a stream gives to its entities under layerscope's conventions."""

from typing import Annotated, Any

import numpy as np
import polars as pl

from layerscope.trace.macs import RANK_LIMIT
from layerscope.trace.readers.armnn.pipe.arrays import NONE, Ints, Mask, look_up
from layerscope.trace.readers.armnn.pipe.graph import Graph
from layerscope.trace.readers.armnn.pipe.labels import signed
from layerscope.wire.conventions import Attribute, unescape


class Attributes:
    """The relationships of a stream that Arm NN's own model does not explain."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._heads, self._tails, self._attributes = (
            graph.other_links[column].to_numpy() for column in ("head", "tail", "attribute")
        )
        self._present = set(graph.other_links["attribute"].unique())

    def has(self, attribute: Attribute) -> bool:
        return signed(attribute.guid) in self._present

    def links(self, attribute: Attribute) -> tuple[Ints, Ints]:
        """Returns the heads and the tails of the relationships that have this attribute."""
        rows = np.flatnonzero(self._attributes == signed(attribute.guid))
        return self._heads[rows], self._tails[rows]

    def all_texts(self, attribute: Attribute) -> list[str | None]:
        """Returns every value that was stated, of any entity. One whose label is lost is None."""
        return self._texts(self.links(attribute)[1])

    def fill(self, frame: pl.DataFrame, **columns: Attribute) -> pl.DataFrame:
        """Takes a table with a `guid` column, and replaces each of these columns with its attribute."""
        return frame.with_columns(
            self.values(frame["guid"], attribute, frame[column].dtype).alias(column)
            for column, attribute in columns.items()
        )

    def marks(self, guids: pl.Series, attribute: Attribute) -> Mask:
        """Tells which of the entities have the attribute."""
        return self.values(guids, attribute, pl.String).is_not_null().to_numpy(writable=True)

    def values(self, guids: pl.Series, attribute: Attribute, dtype: Any) -> pl.Series:
        """Returns the text, number or list of each entity, or null if it is missing or damaged.

        The first statement counts, but a number that is stated again with another value is unknown.
        """
        if not self.has(attribute):
            return pl.Series(dtype=dtype).clear(len(guids))
        heads, tails = self.links(attribute)
        entities = signed_guids(guids)
        labels = look_up(entities, heads, tails)
        if dtype.is_integer():
            labels[np.isin(entities, heads[look_up(heads, heads, tails) != tails])] = NONE
        distinct, index = np.unique(labels, return_inverse=True)
        texts = self._texts(distinct)
        values = _from_json(texts, dtype) if dtype == pl.List else pl.Series(texts, dtype=pl.String)
        if dtype.is_integer():
            # By way of UInt64, so that a negative number becomes null.
            values = values.cast(pl.UInt64, strict=False).cast(dtype, strict=False)
        return values.gather(index)

    def _texts(self, labels: Ints) -> list[str | None]:
        return [text and unescape(text) for text in self._graph.texts(labels)]


def signed_guids(guids: pl.Series) -> Ints:
    """Returns a table's GUIDs as the graph holds them. The layer of a plain span has none."""
    return guids.reinterpret(signed=True).fill_null(NONE).to_numpy()


def unescaped(texts: pl.Series) -> pl.Series:
    changed = {text: unescape(text) for text in texts.unique() if text and "%" in text}
    return texts.cast(pl.String).replace(changed).cast(texts.dtype) if changed else texts


def _from_json(texts: list[str | None], dtype: pl.List) -> pl.Series:
    """Reads lists of texts, or lists of shapes."""
    import msgspec

    dimension = Annotated[int, msgspec.Meta(ge=-1, le=2**62)]
    shape = Annotated[list[dimension], msgspec.Meta(max_length=RANK_LIMIT)]
    decoder: Any = msgspec.json.Decoder(list[str] if dtype.inner == pl.String else list[shape])

    def if_valid(text: str | None) -> str | None:
        try:
            decoder.decode(text or "")
        except msgspec.DecodeError:
            return None
        return text

    return pl.Series([if_valid(text) for text in texts], dtype=pl.String).str.json_decode(dtype)
