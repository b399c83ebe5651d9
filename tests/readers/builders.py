"""Small model files, made with each format's own library."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def tflite_model(path, operators, tensors):
    """`tensors` has a shape for each name; those that begin with w are constants, and y is the output."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    names, kinds = list(tensors), sorted({operator[0] for operator in operators})
    model = schema.ModelT(version=3, buffers=[schema.BufferT(), schema.BufferT(data=np.ones(16, np.uint8))])
    codes = [getattr(schema.BuiltinOperator, kind) for kind in kinds]
    model.operatorCodes = [schema.OperatorCodeT(min(code, 127), builtinCode=code) for code in codes]
    graph = schema.SubGraphT(name="main", operators=[], outputs=[names.index("y")] if "y" in names else [])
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
    shapes = {
        "w1": (20, 3, 3, 3),
        "w2": (20, 1, 3, 3),
        "w3": (20, 5, 1, 1),
        "w4": (20, 2, 1, 1),
        "w5": (wide, 20),
    }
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
    return onnx_model(path, nodes, shapes, batch, ("y", "big"))


def onnx_model(path, nodes, weight_shapes, batch=1, output_names=None):
    """Its input is x, an image of 3 by 8 by 8. By default its output is that of the last node."""
    random = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(random.random(shape, np.float32), name)
        for name, shape in weight_shapes.items()
    ]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 3, 8, 8])]
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        for name in output_names or nodes[-1].output
    ]
    graph = helper.make_graph(nodes, "small", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def etdump(runs):
    """Each run of a method is a list of event names, one for each instruction. Each takes 10 ticks."""
    import flatbuffers

    builder, now = flatbuffers.Builder(), 0

    def holder(slot, offset):
        builder.StartObject(slot + 1)
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    def vector(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def event(name, instruction, start, end):
        text = builder.CreateString(name)
        builder.StartObject(8)
        builder.PrependUOffsetTRelativeSlot(0, text, 0)
        builder.PrependInt32Slot(2, instruction, -1)
        builder.PrependUint64Slot(6, start, 0)
        builder.PrependUint64Slot(7, end, 0)
        return holder(0, builder.EndObject())

    blocks = []
    for names in runs:
        events = [event(name, at, now + 10 * at, now + 10 * at + 10) for at, name in enumerate(names) if name]
        blocks.append(holder(3, vector([*events, event("Method::execute", 0, now, now + 10 * len(names))])))
        now += 1000
    builder.FinishSizePrefixed(holder(1, vector(blocks)), b"ED00")
    return bytes(builder.Output())
