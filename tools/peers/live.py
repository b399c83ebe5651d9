"""Runs a network that is built in code on PyArmNN, for the live tests. Use the system's own Python.

Prints one line for each inference: 0, then the wall time around the call, in ns.
"""

import argparse
import time

import numpy as np
import pyarmnn as ann

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=5, help="inferences after each load")
parser.add_argument("--loads", type=int, default=1, help="load, run and unload the network so many times")
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--backend", default="CpuRef")
parser.add_argument("--late", action="store_true", help="leave the timeline to the collector")
parser.add_argument("--off", action="store_true", help="set no profiling option")
args = parser.parse_args()


def floats(*shape):
    return ann.TensorInfo(ann.TensorShape(shape), ann.DataType_Float32)


def build():
    network = ann.INetwork()
    last = network.AddInputLayer(0, "input")
    last.GetOutputSlot(0).SetTensorInfo(floats(1, args.width))
    for name, size in (("hidden0", args.width), ("wide", 8 * args.width)):
        weights = ann.ConstTensor(floats(args.width, size), np.ones((args.width, size), np.float32))
        layer = network.AddFullyConnectedLayer(ann.FullyConnectedDescriptor(), weights, name=name)
        last.GetOutputSlot(0).Connect(layer.GetInputSlot(0))
        layer.GetOutputSlot(0).SetTensorInfo(floats(1, size))
        last = layer
    last.GetOutputSlot(0).Connect(network.AddOutputLayer(0, "output").GetInputSlot(0))
    return network


options = ann.CreationOptions()
if not args.off:
    options.m_ProfilingOptions.m_EnableProfiling = True
    options.m_ProfilingOptions.m_TimelineEnabled = not args.late
runtime = ann.IRuntime(options)
inputs = ann.make_input_tensors([(0, floats(1, args.width))], [np.ones(args.width, np.float32)])
outputs = ann.make_output_tensors([(0, floats(1, 8 * args.width))])
for _ in range(args.loads):
    backends = [ann.BackendId(args.backend)]
    optimised, _ = ann.Optimize(build(), backends, runtime.GetDeviceSpec(), ann.OptimizerOptions())
    network_id, _ = runtime.LoadNetwork(optimised)
    for _ in range(args.runs):
        start = time.perf_counter_ns()
        runtime.EnqueueWorkload(network_id, inputs, outputs)
        print(0, time.perf_counter_ns() - start, flush=True)
    runtime.UnloadNetwork(network_id)
