import copy
import io
import weakref
from collections import defaultdict
from contextlib import nullcontext
from itertools import pairwise

import pytest

from layerscope import Profiler
from layerscope.trace.load import load
from tests.support import layerscope, require
from tests.target.scripted import named_spans

try:
    import torch
    from torch import nn
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.checkpoint import checkpoint
    from torch.utils.flop_counter import FlopCounterMode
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


def test_each_convolution_lasts_at_least_as_long_as_torch_profiler_says(path):
    """Both watch the same calls, and our span encloses the operator."""
    model, image = resnet18(), torch.rand(1, 3, 64, 64)
    with Profiler(file=path) as profiler, profiler.instrument(model), torch.profiler.profile() as reference:
        model(image)
    trace = load(path)
    spans = trace.spans.join(trace.layers, on="layer").filter(operator="Conv2d").sort("start_ns")
    events = [event for event in reference.events() if event.name == "aten::conv2d"]
    events.sort(key=lambda event: event.time_range.start)
    # torch.profiler converts its own clock with an estimated rate.
    pairs = zip(spans["cost_ns"], events, strict=True)
    assert [ours > 0.95 * event.cpu_time_total * 1000 for ours, event in pairs] == [True] * 20


def test_it_can_be_undone_and_leaves_the_model_and_other_models_alone(path):
    model, x, plain_call = small(), torch.rand(4), nn.Module.__call__
    with Profiler(file=path) as profiler:
        hooks = profiler.instrument(model, "mine")
        model(x)
        copy.deepcopy(model)(x)
        torch.save(model, io.BytesIO())
        hooks.remove()
        model(x)
    assert [span["name"] for span in named_spans(load(path))] == ["0", "1"]
    assert nn.Module.__call__ is plain_call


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
    assert trace.inferences.select("whole", "failed").rows() == [(False, error is ValueError), (True, False)]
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


def compile_in_place(model, **options):
    model.compile(**options)
    return model


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_compiled_first", [True, False])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_compiled_model_is_compiled_once_and_timed_as_one_layer(path, in_place, is_compiled_first):
    class Doubling(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = small()

        def forward(self, x):
            return 2 * self.inner(x)

    def compiled(model):
        options = {"backend": lambda graph, _: graphs.append(graph) or graph, "fullgraph": True}
        return (compile_in_place if in_place else torch.compile)(model, **options)

    torch.compiler.reset()
    graphs, model, x = [], Doubling(), torch.rand(4)
    expected = model(x)
    model = compiled(model) if is_compiled_first else model
    with Profiler(file=path) as profiler, profiler.instrument(model):
        model = model if is_compiled_first else compiled(model)
        assert all(torch.equal(model(x), expected) for _ in range(3))
    trace = load(path)
    assert (len(graphs), trace.inferences["whole"].sum(), trace.problems) == (1, 3, ())
    assert [span["name"] for span in named_spans(trace)] == ["Doubling"] * 3


def test_a_model_whose_graph_breaks_is_compiled_into_the_same_graphs(path):
    def graphs_of(watch):
        torch.compiler.reset()
        kinds = {}
        for number in range(10):  # more kinds of module than the compiler keeps versions of one function
            source = f"def forward(self, x): x = x + {number}; torch._dynamo.graph_break(); return x * 2"
            exec(source, globals(), kinds)
            kinds[number] = type("Step", (nn.Module,), {"forward": kinds.pop("forward")})
        graphs, model = [], nn.Sequential(*(kind() for kind in kinds.values()))
        compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
        with watch(model):
            return compiled(torch.ones(1)).item(), len(graphs)

    with Profiler(file=path) as profiler:
        assert graphs_of(profiler.instrument) == graphs_of(nullcontext)
    assert load(path).inferences.height == 1


@pytest.mark.filterwarnings("ignore")
def test_tracing_scripting_and_exporting_work_and_are_no_inferences(path):
    model, x = small(), torch.rand(4)
    with Profiler(file=path) as profiler, profiler.instrument(model):
        copies = [torch.jit.trace(model, x, check_trace=False), torch.jit.script(model)]
        copies += [torch.fx.symbolic_trace(model), torch.export.export(model, (x,)).module()]
        expected = model(x)
        with profiler.instrument(copies[0], "traced"):
            assert all(torch.equal(each(x), expected) for each in copies)
    trace = load(path)
    assert trace.networks["name"].gather(trace.inferences["network"]).to_list() == ["Sequential", "traced"]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_fused_path_gives_the_same_result_from_the_first_call(path, is_wrapped):
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.encoder, self.after = nn.Linear(8, 8), encoder, nn.Linear(8, 8)

        def forward(self, x, **masks):
            return self.after(self.encoder(self.before(x) + x, **masks))

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    model, x = (Wrapper() if is_wrapped else encoder).eval(), torch.rand(2, 5, 8)
    mask = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    expected = model(x, src_key_padding_mask=mask)
    with Profiler(file=path) as profiler, profiler.instrument(model):
        assert all(torch.equal(model(x, src_key_padding_mask=mask), expected) for _ in range(2))
    trace = load(path)
    names = trace.layers["name"]
    chain = ["before", "encoder.layers.0", "encoder.layers.1", "after"] if is_wrapped else names
    assert [(names[a], names[b]) for _, a, b in trace.connections.rows()] == list(pairwise(chain))
    assert trace.inferences.select("input_shapes", "input_types").row(0) == (
        [[2, 5, 8], [2, 5]],
        ["float32", "bool"],
    )


def profiled(path, model, *calls):
    with Profiler(file=path) as profiler, profiler.instrument(model):
        for inputs in calls:
            model(*inputs)
    return load(path)


def counted_by_torch(model, *inputs):
    # The counter does not see into fused kernels, which gradients and this backend rule out.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(*inputs)
    return counter.get_total_flops() // 2


def test_resnet18_has_the_macs_that_torch_counts_and_its_bytes(path):
    model, image = resnet18(), torch.rand(1, 3, 224, 224)
    layers = profiled(path, model, [image], [image]).layers
    assert layers["macs"].sum() == counted_by_torch(model, image) == 1_814_073_344
    weights = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    assert layers["weight_bytes"].sum() == 4 * sum(tensor.numel() for tensor in weights)
    columns = ("input_shapes", "output_shapes", "data_type", "weight_bytes", "activation_bytes")
    assert layers.filter(name="fc").select(columns).row(0) == (
        [[1, 512]],
        [[1, 1000]],
        "float32",
        4 * 513_000,
        4 * 1512,
    )
    # It runs twice in each inference.
    assert layers.filter(name="blocks.0.relu")["activation_bytes"].item() == 2 * 2 * 4 * 64 * 56 * 56


def functional():
    class Functional(nn.Module):
        def __init__(self):
            super().__init__()
            self.project, self.weight = nn.Linear(8, 8), nn.Parameter(torch.rand(3, 8))

        def forward(self, x):
            y = self.project(x)
            attended = nn.functional.scaled_dot_product_attention(y, x[:, :2], x[:, :2])
            scores = torch.einsum("bid,bjd->bij", y, x) @ attended
            return nn.functional.linear(scores, self.weight)

    return nn.Sequential(Functional())


MODULES = {
    "grouped": (lambda: nn.Conv1d(4, 6, 3, stride=2, groups=2), [(2, 4, 9)]),
    "unbatched": (lambda: nn.Conv3d(2, 3, 2), [(2, 4, 4, 4)]),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), [(1, 4, 5, 5)]),
    "normalised": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 3)), [(2, 5, 8)]),
    "cell": (lambda: nn.GRUCell(8, 4), [(3, 8)]),
    "recurrent": (lambda: nn.GRU(8, 4, num_layers=2, bidirectional=True), [(5, 3, 8)]),
    "projected": (lambda: nn.LSTM(8, 4, proj_size=2, batch_first=True), [(3, 5, 8)]),
    "attention": (lambda: nn.MultiheadAttention(8, 2, kdim=4, vdim=6), [(5, 2, 8), (7, 2, 4), (7, 2, 6)]),
    "fused": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), [(2, 5, 8)]),
    "decoder": (lambda: nn.TransformerDecoderLayer(8, 2, 16), [(5, 2, 8), (7, 2, 8)]),
    "functional": (functional, [(2, 5, 8)]),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", MODULES)
def test_a_module_has_the_macs_that_torch_counts(path, name):
    make, shapes = MODULES[name]
    model, inputs = make().eval(), [torch.rand(shape) for shape in shapes]
    assert profiled(path, model, inputs, inputs).layers["macs"].sum() == counted_by_torch(model, *inputs) > 0


def test_sizes_that_differ_between_inferences_are_unknown(path):
    class Pooling(nn.Module):
        def forward(self, x):
            return x.mean(1)

    model = nn.Sequential(functional()[0], Pooling(), nn.Linear(3, 2))
    trace = profiled(path, model, *([torch.rand(1, length, 8)] for length in (5, 5, 9, 5)))
    assert trace.layers.select("name", "macs", "weight_bytes", "activation_bytes").rows() == [
        ("0", None, None, None),
        ("0.project", None, 4 * 72, None),
        ("1", None, 0, None),
        ("2", 6, 4 * 8, 4 * 5),
    ]
    assert [shapes[0][1] for shapes in trace.inferences["input_shapes"].to_list()] == [5, 5, 9, 5]


def test_the_calls_within_one_inference_add_up(path):
    model = small()
    with Profiler(file=path) as profiler, profiler.instrument(model), profiler.inference(label="both"):
        model(torch.rand(2, 4)), model(torch.rand(3, 4))
    trace = load(path)
    assert trace.layers["macs"].sum() == 5 * 16
    assert trace.inferences.select("label", "input_shapes").rows() == [("both", [[2, 4]])]


def test_keyword_inputs_and_the_length_of_a_cache_are_recorded(path):
    class Cache(list):
        def get_seq_length(self):
            return sum(self)

    class Decoder(nn.Embedding):
        def forward(self, *, ids, cache, flag=None):
            cache.append(ids.shape[1])
            return super().forward(ids)

    model, cache = Decoder(4, 4), Cache()
    with Profiler(file=path) as profiler, profiler.instrument(model):
        for length in (6, 1, 1):
            model(cache=cache, ids=torch.zeros(1, length, dtype=torch.int64), flag=True)
    inferences = load(path).inferences
    assert inferences["input_shapes"].to_list() == [[[1, 6], [0]], [[1, 1], [6]], [[1, 1], [7]]]
    assert inferences["input_types"].to_list() == [["int64", "cache"]] * 3


def test_a_part_that_is_called_by_itself_is_a_network_and_the_model_can_be_freed(path):
    model = nn.ModuleDict({"encoder": small()})
    with Profiler(file=path) as profiler, profiler.instrument(model):
        model["encoder"](torch.rand(4))
        reference = weakref.ref(model["encoder"])
        del model
        assert reference() is None
    assert load(path).networks["name"].to_list() == ["encoder"]


def test_recomputing_a_checkpoint_is_no_inference(path):
    model, x = small(), torch.rand(4, requires_grad=True)
    with Profiler(file=path) as profiler, profiler.instrument(model), torch.enable_grad():
        checkpoint(model, x, use_reentrant=False).sum().backward()
    assert load(path).inferences["whole"].to_list() == [True]


def test_a_model_that_is_called_only_where_it_cannot_be_seen_gets_a_warning(path, caplog):
    model = small()
    with Profiler(file=path) as profiler, profiler.instrument(model):
        torch.compile(lambda x: model(x) + 1, backend="eager", fullgraph=True)(torch.rand(4))
    assert "no call of Sequential" in caplog.text and "compiled function" in caplog.text


def test_macs_that_the_shapes_do_not_decide_are_unknown(path):
    class Growing(nn.Module):
        rows = 0

        def forward(self, x):
            self.rows += 1
            return x + (torch.ones(self.rows, 4) @ x).sum()

    step = Growing()
    assert profiled(path, nn.Sequential(step, step), [torch.rand(4)]).layers["macs"].to_list() == [None]


def test_a_models_own_attributes_and_methods_are_left_alone(tmp_path):
    class Noisy(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.settings = nn.Parameter(torch.ones(4)), {}
            self.children = self.parameters = ["its", "own"]

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                if name == "scale":  # PyTorch asks for it before it is set
                    raise
                return self.settings[name]

        def weight(self):
            return self.scale + torch.randn(4)

        def forward(self):
            return self.weight()

    def results(model):
        torch.manual_seed(0)
        return torch.stack([model(), model()])

    model = Noisy()
    with Profiler(file=tmp_path / "run.pipe") as profiler, profiler.instrument(model):
        profiled = results(model)
    assert torch.equal(profiled, results(model))
    assert load(tmp_path / "run.pipe").layers["weight_bytes"].to_list() == [16]
