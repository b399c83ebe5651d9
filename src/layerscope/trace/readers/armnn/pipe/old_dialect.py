"""Rewrites the relationships of releases 20.02 and 20.05 as later releases would have sent them."""

from collections.abc import Mapping

import polars as pl

from layerscope.trace.readers.armnn.pipe.vocabulary import Vocabulary
from layerscope.wire.labels import WellKnown
from layerscope.wire.records import RelationshipType as Type


def upgrade(
    links: pl.DataFrame,
    events: pl.DataFrame,
    labels: Mapping[int, str],
    classes: list[int],
    words: Vocabulary,
) -> tuple[pl.DataFrame, Vocabulary]:
    """Gives each relationship its attribute. `classes` are the declared event classes, start first."""

    def of_type(kind: Type) -> pl.DataFrame:
        return links.filter(pl.col("type") == kind.value).drop("attribute")

    def attributes(pairs: pl.DataFrame, on: str) -> pl.DataFrame:
        return pairs.select(pl.col("head").alias(on), attribute="tail").unique(on, keep="first")

    # A property is a label link whose own label is the key, and an event's class is a data link.
    properties = of_type(Type.LABEL).join(
        attributes(of_type(Type.LABEL), "guid"), on="guid", maintain_order="left"
    )
    ties = of_type(Type.EXECUTION).join(
        attributes(of_type(Type.DATA), "tail"), on="tail", maintain_order="left"
    )
    retentions = of_type(Type.RETENTION)

    words = dict(words)
    if WellKnown.TYPE.value not in labels.values():
        words |= _words_from_graph(properties, retentions, words)
    if not classes:
        # Without `unique`, a GUID that is used n times would make n squared rows.
        timed = ties.join(events.unique("guid", keep="first"), left_on="tail", right_on="guid")
        classes = (
            timed.sort("time_ns", "guid", "attribute")["attribute"].unique(maintain_order=True).to_list()
        )
    words |= zip((WellKnown.START_OF_LIFE, WellKnown.END_OF_LIFE), classes, strict=False)

    types = properties.filter(pl.col("attribute") == words[WellKnown.TYPE])

    def is_a(column: str, word: WellKnown) -> pl.Expr:
        return pl.col(column).is_in(types.filter(pl.col("tail") == words[word])["head"].implode())

    runs = is_a("head", WellKnown.WORKLOAD) | is_a("tail", WellKnown.INFERENCE)
    retentions = retentions.with_columns(
        attribute=pl.when(is_a("guid", WellKnown.CONNECTION))
        .then(words[WellKnown.CONNECTION])
        .when(runs)
        .then(words[WellKnown.EXECUTION_OF])
        .otherwise(words[WellKnown.CHILD])
        .cast(pl.Int64)
    )
    properties = properties.filter(~pl.col("head").is_in(retentions["guid"].implode()))
    return pl.concat([properties, ties, retentions]).sort("guid", maintain_order=True), words


def _words_from_graph(properties: pl.DataFrame, retentions: pl.DataFrame, usual: Vocabulary) -> Vocabulary:
    """Release 20.02 declares no well-known label, but its graph shows which is which."""
    words: Vocabulary = {}

    def learn(word: WellKnown, values: pl.Series) -> int:
        """Takes the commonest value, so that one damaged record cannot mislead."""
        words[word] = values.mode().sort()[0] if len(values) else usual[word]
        return words[word]

    def about(entities: pl.Series) -> pl.DataFrame:
        return properties.filter(pl.col("head").is_in(entities.implode()))

    def children(parents: pl.Series) -> pl.Series:
        return plain.filter(pl.col("head").is_in(parents.implode()))["tail"]

    def learn_kind(word: WellKnown, entities: pl.Series, other_key: WellKnown | None = None) -> pl.Series:
        stated = about(entities)
        kind = learn(word, stated.filter(pl.col("attribute") == type_key)["tail"])
        if other_key:
            learn(other_key, stated.filter(pl.col("attribute") != type_key)["attribute"])
        return properties.filter(pl.col("attribute") == type_key, pl.col("tail") == kind)["head"]

    of_links = about(retentions["guid"])
    type_key = learn(WellKnown.TYPE, of_links["attribute"])
    learn(WellKnown.CONNECTION, of_links["tail"])
    is_connection = pl.col("guid").is_in(of_links["head"].implode())
    connections, plain = retentions.filter(is_connection), retentions.filter(~is_connection)
    layers = learn_kind(
        WellKnown.LAYER, pl.concat([connections["head"], connections["tail"]]), WellKnown.NAME
    )
    networks = learn_kind(WellKnown.NETWORK, plain.filter(pl.col("tail").is_in(layers.implode()))["head"])
    workloads = learn_kind(WellKnown.WORKLOAD, children(layers), WellKnown.BACKEND_ID)
    others = children(networks)
    learn_kind(WellKnown.INFERENCE, others.filter(~others.is_in(layers.implode())))
    learn_kind(WellKnown.WORKLOAD_EXECUTION, children(workloads))
    return words
