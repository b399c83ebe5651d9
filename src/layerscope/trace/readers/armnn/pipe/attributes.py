"""Looks up the values that a stream gives to its entities under layerscope's conventions."""

from typing import Annotated, Any

import polars as pl

from layerscope.trace.macs import RANK_LIMIT
from layerscope.trace.readers.armnn.pipe.graph import Graph
from layerscope.trace.readers.armnn.pipe.vocabulary import signed
from layerscope.wire.conventions import Attribute, unescape


class Attributes:
    """A method that takes GUIDs returns a value for each, which is null if it is missing or damaged."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._present = set(graph.other_links["attribute"].unique())

    def has(self, attribute: Attribute) -> bool:
        return signed(attribute.guid) in self._present

    def links(self, attribute: Attribute) -> pl.DataFrame:
        links = self._graph.other_links
        return links.filter(pl.col("attribute") == signed(attribute.guid)).select("head", "tail")

    def all_texts(self, attribute: Attribute) -> pl.Series:
        return self._texts_of(self.links(attribute))

    def texts(self, guids: pl.Series, attribute: Attribute, must_agree: bool = False) -> pl.Series:
        """The first statement counts. With `must_agree`, statements that differ give null."""
        if not self.has(attribute):
            return pl.Series(dtype=pl.String).extend_constant(None, len(guids))
        links = self.links(attribute)
        if must_agree:
            links = links.unique().unique("head", keep="none")
        return look_up(guids, links["head"], self._texts_of(links))

    def numbers(self, guids: pl.Series, attribute: Attribute) -> pl.Series:
        texts = self.texts(guids, attribute, must_agree=True)
        return texts.cast(pl.UInt64, strict=False).cast(pl.Int64, strict=False)

    def shapes(self, guids: pl.Series, attribute: Attribute) -> pl.Series:
        return _from_json(self.texts(guids, attribute), pl.List(pl.List(pl.Int64)))

    def text_lists(self, guids: pl.Series, attribute: Attribute) -> pl.Series:
        return _from_json(self.texts(guids, attribute), pl.List(pl.String))

    def _texts_of(self, links: pl.DataFrame) -> pl.Series:
        return unescaped(pl.Series(self._graph.texts(links["tail"].to_numpy()), dtype=pl.String))


def look_up(guids: pl.Series, keys: pl.Series, values: pl.Series) -> pl.Series:
    """Returns the value of the first key that equals each GUID."""
    known = pl.DataFrame({"key": keys, "value": values}).unique("key", keep="first")
    asked = guids.reinterpret(signed=True).to_frame("key")
    return asked.join(known, on="key", how="left", maintain_order="left")["value"]


def unescaped(texts: pl.Series) -> pl.Series:
    changed = {text: unescape(text) for text in texts.unique().drop_nulls() if "%" in text}
    return texts.cast(pl.String).replace(changed).cast(texts.dtype) if changed else texts


def _from_json(texts: pl.Series, dtype: pl.List) -> pl.Series:
    if texts.null_count() == len(texts):
        return pl.Series(dtype=dtype).extend_constant(None, len(texts))
    import msgspec

    dimension = Annotated[int, msgspec.Meta(ge=-1, le=2**62)]
    shape = Annotated[list[dimension], msgspec.Meta(max_length=RANK_LIMIT)]
    decoder: Any = msgspec.json.Decoder(list[str] if dtype.inner == pl.String else list[shape])

    def is_valid(text: str) -> bool:
        try:
            decoder.decode(text)
        except msgspec.DecodeError:
            return False
        return True

    damaged = [text for text in texts.unique().drop_nulls() if not is_valid(text)]
    return texts.set(texts.is_in(damaged).fill_null(False), None).str.json_decode(dtype)
