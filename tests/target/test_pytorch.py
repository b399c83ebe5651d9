import copy
import io
import statistics
from collections import defaultdict
from itertools import pairwise

import pytest

from layerscope import Profiler
from layerscope.trace.load import load
from tests.support import layerscope, require
from tests.target.scripted import named_spans

try:
    import torch
    from torch import nn
except ImportError:
    torch = None


@pytest.fixture(autouse=True)
def pytorch():
    require(torch, "PyTorch is not installed")
    torch.set_num_threads(1)
    with torch.no_grad():
        yield


def resnet18():
    class Block(nn.Module):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
            self.bn1 = nn.BatchNorm2d(outputs)
            self.relu = nn.ReLU(inplace=True)
            self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
            self.bn2 = nn.BatchNorm2d(outputs)
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            self.down = nn.Sequential(*shortcut) if stride > 1 else None

        def forward(self, x):
            y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
            y += self.down(x) if self.down else x
            return self.relu(y)

    class ResNet(nn.Module):
        def __init__(self):
            super().__init__()
            first = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
            self.stem = nn.Sequential(first, nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
            widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
            self.blocks = nn.Sequential(*(Block(a, b, b // a) for a, b in pairwise(widths)))
            self.pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(512, 1000)

        def forward(self, x):
            return self.fc(torch.flatten(self.pool(self.blocks(self.stem(x))), 1))

    return ResNet().eval()


def small():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU())


def test_resnet18_gives_names_operators_nesting_and_connections(path):
    model, image = resnet18(), torch.rand(1, 3, 32, 32)
    assert sum(weights.numel() for weights in model.parameters()) == 11_689_512
    expected = model(image)
    with Profiler(file=path) as profiler, profiler.instrument(model):
        assert all(torch.equal(model(image), expected) for _ in range(2))
    trace = load(path)
    assert (trace.networks["name"].to_list(), trace.inferences["whole"].sum(), trace.problems) == (
        ["ResNet"],
        2,
        (),
    )
    modules = {name: type(module).__name__ for name, module in model.named_modules() if name}
    assert dict(trace.layers.select("name", "operator").rows()) == modules
    assert set(trace.layers["backend"]) == {"torch-cpu"}
    assert all(span["parent"] == (span["name"].rpartition(".")[0] or None) for span in named_spans(trace))
    names = trace.layers["name"]
    feeds = defaultdict(set)
    for _, producer, consumer in trace.connections.rows():
        feeds[names[consumer]].add(names[producer])
    assert feeds["fc"] == {"pool"}
    assert feeds["blocks.0.relu"] == {"blocks.0.bn1", "stem.3"}
    assert feeds["blocks.3.conv1"] == {"blocks.2.relu", "blocks.2.bn2", "blocks.2.down.1"}
    assert (trace.connections["producer"] < trace.connections["consumer"]).all()
    assert "blocks.7.conv2" in layerscope("report", "--json", path).stdout


def test_resnet18_times_agree_with_torch_profiler(path):
    """Both watch the same calls, so a busy machine slows the two alike."""
    model, image, runs = resnet18(), torch.rand(1, 3, 224, 224), 7
    model(image)
    with Profiler(file=path) as profiler, profiler.instrument(model):
        model(image)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as reference:
            for _ in range(runs):
                model(image)
    trace = load(path)
    spans = trace.spans.filter(trace.spans["inference"] > 0).join(trace.layers, on="layer").sort("start_ns")
    for operator, event_name in {"Conv2d": "aten::conv2d", "MaxPool2d": "aten::max_pool2d"}.items():
        events = sorted(
            (e for e in reference.events() if e.name == event_name), key=lambda e: e.time_range.start
        )
        excess = defaultdict(list)
        for (name, ours), event in zip(
            spans.filter(operator=operator)["name", "cost_ns"].rows(), events, strict=True
        ):
            theirs = event.cpu_time_total * 1000
            # Ours also holds the module's Python code, which takes some tens of microseconds.
            excess[name].append((ours - theirs) / (0.05 * theirs + 150_000))
        assert len(excess) == {"Conv2d": 20, "MaxPool2d": 1}[operator]
        assert all(-0.2 < statistics.median(shares) < 1 for shares in excess.values()), excess


def test_it_can_be_undone_and_leaves_the_model_and_other_models_alone(path):
    model, x = small(), torch.rand(4)
    with Profiler(file=path) as profiler:
        hooks = profiler.instrument(model, "mine")
        model(x)
        copy.deepcopy(model)(x)
        torch.save(model, io.BytesIO())
        hooks.remove()
        model(x)
    assert [span["name"] for span in named_spans(load(path))] == ["0", "1"]
    assert not nn.modules.module._global_forward_hooks and not nn.modules.module._global_forward_pre_hooks


def test_a_model_inside_an_inference_is_a_span_and_a_lone_module_is_a_layer(path):
    model, lone, x = small(), nn.Linear(4, 4), torch.rand(4)
    with Profiler(file=path) as profiler, profiler.instrument(model, "head"), profiler.instrument(lone):
        with profiler.inference("pipeline"):
            model(x)
        lone(input=x)
    trace = load(path)
    assert trace.networks["name"].to_list() == ["pipeline", "Linear"]
    assert [(span["name"], span["parent"]) for span in named_spans(trace)] == [
        ("head", None),
        ("0", "head"),
        ("1", "head"),
        ("Linear", None),
    ]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_call_that_raises_does_not_swallow_the_next(path, error):
    def fail(*_):
        raise error

    model, x = small(), torch.rand(4)
    with Profiler(file=path) as profiler, profiler.instrument(model):
        with model[1].register_forward_pre_hook(fail), pytest.raises(error):
            model(x)
        model(x)
    trace = load(path)
    assert trace.inferences["whole"].to_list() == [error is ValueError, True]
    assert [(span["inference"], span["parent"]) for span in named_spans(trace)] == [(0, None)] * 2 + [
        (1, None)
    ] * 2


@pytest.mark.parametrize(("waits", "timing"), [(False, "queue"), (True, "wall")])
def test_times_on_another_device_are_queue_times_unless_it_is_waited_for(path, waits, timing):
    model, calls = small().to("meta"), []
    synchronize = (lambda: calls.append(1)) if waits else None
    with Profiler(file=path) as profiler, profiler.instrument(model, synchronize=synchronize):
        model(torch.rand(4, device="meta"))
    assert set(load(path).layers.select("backend", "timing").rows()) == {("torch-meta", timing)}
    assert len(calls) == 6 * waits


@pytest.mark.filterwarnings("ignore:Using `torch.compile")
def test_a_compiled_model_is_compiled_once_and_timed_as_one_piece(path):
    graphs = []
    model = torch.compile(small(), backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    with Profiler(file=path) as profiler, profiler.instrument(model):
        for _ in range(3):
            model(torch.rand(4))
    trace = load(path)
    assert (len(graphs), trace.inferences["whole"].sum(), trace.spans.height) == (1, 3, 0)
