"""Small model files, made with each format's own library."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def tflite_model(path, operators, tensors):
    """`tensors` has a shape for each name; those that begin with w are constants."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    names, kinds = list(tensors), sorted({operator[0] for operator in operators})
    model = schema.ModelT(version=3, buffers=[schema.BufferT(), schema.BufferT(data=np.ones(16, np.uint8))])
    codes = [getattr(schema.BuiltinOperator, kind) for kind in kinds]
    model.operatorCodes = [schema.OperatorCodeT(min(code, 127), builtinCode=code) for code in codes]
    graph = schema.SubGraphT(name="main", operators=[])
    graph.tensors = [schema.TensorT(shape, buffer=int(name[0] == "w")) for name, shape in tensors.items()]
    for kind, inputs, output, *options in operators:
        ids = [names.index(name) for name in inputs.split()]
        operator = schema.OperatorT(kinds.index(kind), ids, [names.index(output)])
        for each in options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(each).__name__[:-1])
            operator.builtinOptions = each
        graph.operators.append(operator)
    model.subgraphs = [graph]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def small_tflite(path):
    """MACs by operator: 13,824; 4,608; 0; 0; 0; 5,120."""
    image = [1, 8, 8, 8]
    tensors = {"x": [1, 8, 8, 3], "w1": [8, 3, 3, 3], "w2": [1, 3, 3, 8], "w3": [10, 512], "y": [1, 10]}
    operators = [
        ("CONV_2D", "x w1", "a"),
        ("DEPTHWISE_CONV_2D", "a w2", "b"),
        ("ADD", "a b", "c"),
        ("PAD", "c", "d"),
        ("MAX_POOL_2D", "d", "e"),
        ("FULLY_CONNECTED", "e w3", "y"),
    ]
    return tflite_model(path, operators, tensors | dict.fromkeys("abcde", image))


def small_onnx(path, batch=1, wide=10):
    """MACs for each image: stem 34,560, depthwise 11,520, side 6,400, up 2,560, fc 20 * `wide`."""
    random = np.random.default_rng(0)
    shapes = {
        "w1": (20, 3, 3, 3),
        "w2": (20, 1, 3, 3),
        "w3": (20, 5, 1, 1),
        "w4": (20, 2, 1, 1),
        "w5": (wide, 20),
    }
    weights = [
        numpy_helper.from_array(random.random(shape, np.float32), name) for name, shape in shapes.items()
    ]
    pads = {"pads": [1, 1, 1, 1]}
    nodes = [
        helper.make_node("Conv", ["x", "w1"], ["a"], "stem", **pads),
        helper.make_node("Relu", ["a"], ["b"], "relu"),
        helper.make_node("Conv", ["b", "w2"], ["c"], "depthwise", group=20, **pads),
        helper.make_node("Conv", ["b", "w3"], ["d"], "side", group=4),
        helper.make_node("Mul", ["c", "d"], ["e"]),
        helper.make_node("ConvTranspose", ["e", "w4"], ["big"], "up"),
        helper.make_node("GlobalAveragePool", ["e"], ["f"], "pool"),
        helper.make_node("Flatten", ["f"], ["g"], "flatten"),
        helper.make_node("Gemm", ["g", "w5"], ["y"], "fc", transB=1),
    ]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 3, 8, 8])]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("y", "big")]
    graph = helper.make_graph(nodes, "small", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path
