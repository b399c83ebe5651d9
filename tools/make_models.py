"""Builds the models that ship with layerscope: the example, and the kernels that `calibrate` times.

usage: python -m tools.make_models
"""

import gzip
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from layerscope.run.calibration import COLUMNS, DEPTH, ROWS

DATA = Path(__file__).parent.parent / "src/layerscope/data"
OPERATORS = schema.BuiltinOperator
RELU = schema.ActivationFunctionType.RELU


class TfliteBuilder:
    """A chain of operators. `shape` is that of the latest tensor, and a size of -1 is open."""

    def __init__(self, shape, data_type=np.float32):
        self.data_type = data_type
        self.model = schema.ModelT(version=3, buffers=[schema.BufferT()], operatorCodes=[])
        self.graph = schema.SubGraphT(tensors=[], inputs=[0], operators=[], name="main")
        self.shape, self.last = shape, self.tensor("input", shape, data_type)

    def tensor(self, name, shape, data_type, values=None):
        tensor = schema.TensorT(name=name, shape=[abs(size) for size in shape])
        tensor.type = getattr(schema.TensorType, np.dtype(data_type).name.upper())
        if -1 in shape:
            tensor.shapeSignature = shape
        if self.data_type == np.int8:
            scale = 1 / 64**2 if data_type == np.int32 else 1 / 64
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
        if values is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def weights(self, name, shape, outputs):
        """The values repeat, so that the file packs well. They do not affect the speed."""
        values = np.resize(np.arange(-8, 9), shape)
        is_float = self.data_type == np.float32
        values = (values / 64 if is_float else values).astype(self.data_type)
        bias = np.zeros(outputs, np.float32 if is_float else np.int32)
        return [
            self.tensor(f"{name}/weights", shape, self.data_type, values),
            self.tensor(f"{name}/bias", [outputs], bias.dtype, bias),
        ]

    def add(self, name, code, options, shape, constants=()):
        codes = self.model.operatorCodes
        codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        output = self.tensor(name, shape, self.data_type)
        kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.graph.operators.append(
            schema.OperatorT(len(codes) - 1, [self.last, *constants], [output], kind, options)
        )
        self.shape, self.last = shape, output

    def convolution(self, name, channels, size, stride=1):
        batch, height, width, depth = self.shape
        options = schema.Conv2DOptionsT(strideW=stride, strideH=stride, fusedActivationFunction=RELU)
        weights = self.weights(name, [channels, size, size, depth], channels)
        self.add(
            name, OPERATORS.CONV_2D, options, [batch, height // stride, width // stride, channels], weights
        )

    def depthwise(self, name, stride):
        batch, height, width, depth = self.shape
        options = schema.DepthwiseConv2DOptionsT(
            strideW=stride, strideH=stride, depthMultiplier=1, fusedActivationFunction=RELU
        )
        weights = self.weights(name, [1, 3, 3, depth], depth)
        self.add(
            name,
            OPERATORS.DEPTHWISE_CONV_2D,
            options,
            [batch, height // stride, width // stride, depth],
            weights,
        )

    def dense(self, name, outputs):
        weights = self.weights(name, [outputs, self.shape[-1]], outputs)
        self.add(
            name,
            OPERATORS.FULLY_CONNECTED,
            schema.FullyConnectedOptionsT(),
            [self.shape[0], outputs],
            weights,
        )

    def finish(self):
        self.graph.outputs, self.model.subgraphs = [self.last], [self.graph]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def classifier(size=128):
    """An untrained image classifier in the style of MobileNet."""
    model = TfliteBuilder([1, size, size, 3])
    model.convolution("stem", 16, 3, stride=2)
    for block, (channels, stride) in enumerate([(32, 1), (64, 2), (64, 1), (96, 2)]):
        model.depthwise(f"block{block}/depthwise", stride)
        model.convolution(f"block{block}/pointwise", channels, 1)
    _, side, _, depth = model.shape
    pooling = schema.Pool2DOptionsT(schema.Padding.VALID, side, side, side, side)
    model.add("pool", OPERATORS.AVERAGE_POOL_2D, pooling, [1, 1, 1, depth])
    model.add("flatten", OPERATORS.RESHAPE, schema.ReshapeOptionsT([1, depth]), [1, depth])
    model.dense("classes", 10)
    model.add("probabilities", OPERATORS.SOFTMAX, schema.SoftmaxOptionsT(beta=1), [1, 10])
    return model.finish()


def dense_tflite(data_type, rows=ROWS):
    model = TfliteBuilder([rows, DEPTH], data_type)
    model.dense("dense", COLUMNS)
    return model.finish()


def dense_onnx(data_type):
    from onnx import TensorProto, helper, numpy_helper

    is_float = data_type == np.float32
    weights = np.resize(np.arange(-8, 9), (DEPTH, COLUMNS)).astype(data_type)
    graph = helper.make_graph(
        [
            helper.make_node(
                "MatMul" if is_float else "MatMulInteger", ["input", "weights"], ["output"], "dense"
            )
        ],
        "dense",
        [
            helper.make_tensor_value_info(
                "input", TensorProto.FLOAT if is_float else TensorProto.UINT8, [ROWS, DEPTH]
            )
        ],
        [
            helper.make_tensor_value_info(
                "output", TensorProto.FLOAT if is_float else TensorProto.INT32, [ROWS, COLUMNS]
            )
        ],
        [numpy_helper.from_array(weights, "weights")],
    )
    # An early version of the format, so that old releases of ONNX Runtime load it too.
    return helper.make_model(
        graph, ir_version=6, opset_imports=[helper.make_opsetid("", 11)]
    ).SerializeToString()


def main():
    (DATA / "example.tflite").write_bytes(classifier())
    for data_type in (np.float32, np.int8):
        for ending, build in (("tflite", dense_tflite), ("onnx", dense_onnx)):
            packed = gzip.compress(build(data_type), mtime=0)
            (DATA / f"dense-{np.dtype(data_type).name}.{ending}.gz").write_bytes(packed)


if __name__ == "__main__":
    main()
