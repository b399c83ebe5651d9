"""Takes the channels that x86 adds to a tensor out of the MACs of convolutions."""

from math import prod

from layerscope.trace.model_facts import Row

# On x86 the runtime keeps channels in blocks, and pads the last block. Such nodes have this in their name.
BLOCKED_SUFFIX = "_nchwc"
_SMALLEST_BLOCK, LARGEST_BLOCK = 8, 16


def remove_channel_padding(layers: list[Row]) -> None:
    """Corrects the MACs of one network's convolutions, whose channels x86 pads to blocks of 8 or 16.

    The true number shows only where a tensor enters or leaves that layout. If those places show padding,
    the convolutions between them have no MACs, since they may be padded too.
    """
    steps = [layer for layer in layers if _is_blocked_convolution(layer) or _reordered_channels(layer)]
    reorders = [_reordered_channels(layer) for layer in steps]
    if all(pair is None or pair[0] == pair[1] for pair in reorders):
        return
    known: dict[int, int] = {}  # the true number of channels by the padded one, for the latest tensors
    for index, layer in enumerate(steps):
        if pair := reorders[index]:
            known[pair[0]] = pair[1]
            continue
        padded_in, padded_out = layer["input_shapes"][0][1], layer["output_shapes"][0][1]
        true_in = padded_in if padded_in % _SMALLEST_BLOCK else known.get(padded_in)
        true_out = None
        if index + 1 < len(steps) and steps[index + 1]["operator"] == "ReorderOutput":
            following = reorders[index + 1]
            true_out = following[1] if following and following[0] == padded_out else None
        if layer["operator"] == "DepthwiseConv":
            # Each channel is filtered alone, so the channels count only once.
            true_in, true_out = padded_in, true_out or true_in
        if true_in and true_out and padded_in and padded_out:
            layer["macs"] = layer["macs"] * true_in * true_out // (padded_in * padded_out)
        else:
            layer["macs"] = None
        known = {padded_out: true_out} if true_out else {}


def _is_blocked_convolution(layer: Row) -> bool:
    is_convolution = layer["operator"] in ("Conv", "DepthwiseConv") and layer["macs"]
    return bool(is_convolution and BLOCKED_SUFFIX in layer["name"] and len(layer["input_shapes"][0]) == 4)


def _reordered_channels(layer: Row) -> tuple[int, int] | None:
    """Returns the padded and the true number of channels, for a node that changes to or from blocks."""
    if layer["operator"] not in ("ReorderInput", "ReorderOutput"):
        return None
    if not layer["input_shapes"] or not layer["output_shapes"]:
        return None
    plain, blocked = layer["input_shapes"][0], layer["output_shapes"][0]
    if layer["operator"] == "ReorderOutput":
        plain, blocked = blocked, plain
    if len(blocked) != 4 or min(blocked) <= 0:
        return None
    # The plain tensor can have its channels first or last.
    return blocked[1], prod(plain) * blocked[1] // prod(blocked)
