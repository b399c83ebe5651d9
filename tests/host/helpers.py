"""Stand-in targets, and ways to run the real ones."""

import os
import socket
from functools import cache
from pathlib import Path

import numpy as np

from layerscope.wire.address import socket_address
from layerscope.wire.packets import PacketReader
from tests.support import CAPTURES, ROOT, require


@cache
def packets_of(name):
    return list(PacketReader().feed((CAPTURES / f"{name}.pipe").read_bytes()))


def bytes_of(packets):
    return b"".join(packet.encode() for packet in packets)


def connect(name):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(30)
    connection.connect(socket_address(name))
    return connection


def shake_hands(name, packets):
    connection = connect(name)
    connection.sendall(packets[0].encode())
    assert connection.recv(4096)
    return connection


def replay(name, packets):
    with shake_hands(name, packets) as connection:
        for packet in packets[1:]:
            connection.sendall(packet.encode())


def pyarmnn():
    require(os.path.isdir("/usr/lib/python3/dist-packages/pyarmnn"), "no PyArmNN: run tools/peers/setup.sh")
    return ["/usr/bin/python3", ROOT / "tools/peers/live.py"]


def dense_model(path, outputs=4):
    """Writes a .tflite model that Arm NN can run: one dense layer of 8 inputs."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    dense = schema.BuiltinOperator.FULLY_CONNECTED
    shapes = {"x": [1, 8], "w": [outputs, 8], "y": [1, outputs]}
    tensors = [schema.TensorT(shape, buffer=int(name == "w"), name=name) for name, shape in shapes.items()]
    options = schema.BuiltinOptions.FullyConnectedOptions, schema.FullyConnectedOptionsT()
    graph = schema.SubGraphT(tensors, [0], [2], [schema.OperatorT(0, [0, 1], [2], *options)])
    buffers = [schema.BufferT(), schema.BufferT(data=np.ones(8 * outputs, np.float32).view(np.uint8))]
    model = schema.ModelT(3, [schema.OperatorCodeT(dense, builtinCode=dense)], [graph], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def whole_times(trace):
    return trace.inferences.filter("whole")["duration_ns"].to_list()


def own_times(output):
    """The times that a live program printed, among the lines of the report."""
    lines = (line.split() for line in output.splitlines() if not line.startswith(" "))
    return [int(words[1]) for words in lines if len(words) == 2 and all(map(str.isdigit, words))]
