import networkx as nx
import numpy as np
import pytest

from benchmarks.random_onnx import random_model
from graphfit.errors import InputError
from graphfit.formats import load
from graphfit.linting.finding import detect
from graphfit.simulate import LivePlan, outline, simulate
from tests.simulate.targets import chain, found, on_cpu, run, split, target
from tests.support import parse, written

THREE_RUNS = "Relu Sinh Abs Neg Tanh Sinh Sigmoid Abs"


def test_heads_islands_and_tails():
    result = run(chain("Sinh Relu Softsign Sinh Tanh Softsign"))
    assert split(result) == [["t2"], ["t5"]]
    assert on_cpu(result) == {"t1": "head", "t3": "island", "t4": "island", "t6": "tail"}
    assert (result.islands, result.first_blocker.name, result.node_share) == (1, "t1", 2 / 6)
    assert str(result.partitions[1]) == "Subgraph 1: [Tanh] -> NPU"


def test_a_partition_never_encloses_a_cpu_node():
    model = parse("(float[4] x) => (float[4] y) { a = Relu(x) b = Sinh(a) y = Add(a, b) }")
    assert split(run(model)) == [["a"], ["y"]]


def test_parallel_branches_share_partitions_in_waves_but_not_in_runs():
    model = parse("(float[4] x) => (float[4] y) { a = Relu(x) b = Sinh(x) c = Tanh(b) y = Add(a, c) }")
    assert split(run(model)) == [["a", "c", "y"]]
    assert split(run(model, "partitioning.policy = 'runs'")) == [["a"], ["c", "y"]]


@pytest.mark.parametrize(
    ("policy", "partitions"),
    [
        ("", [["t1"], ["t3", "t4", "t5"], ["t7", "t8"]]),
        ("max_partitions = 2", [["t3", "t4", "t5"], ["t7", "t8"]]),
        ("max_partitions = 1", [["t3", "t4", "t5"]]),
        ("max_partitions = 1\nkeep = 'first'", [["t1"]]),
        ("min_nodes = 2", [["t3", "t4", "t5"], ["t7", "t8"]]),
        ("trivial_ops = ['Sigmoid', 'Abs']", [["t1"], ["t3", "t4", "t5"]]),
        ("stop_ops = ['Tanh']", [["t1"], ["t3", "t4"]]),
    ],
)
def test_policies(policy, partitions):
    result = run(chain(THREE_RUNS), f"[partitioning]\n{policy}")
    assert split(result) == partitions
    assert len(result.cpu) == 8 - sum(map(len, partitions))
    assert all(each.reason for each in result.cpu)


def test_whole_graph_or_nothing():
    assert not run(chain("Relu Sinh"), "partitioning.whole_graph = true").loads
    assert run(chain("Relu Tanh"), "partitioning.whole_graph = true").loads


def test_each_node_goes_to_the_cheapest_device_that_takes_it():
    devices = """
    [[partitioning.devices]]
    name = "GPU"
    cost = 2
    precision = "float16"
    [[partitioning.devices]]
    name = "NPU"
    unsupported = ["Tanh"]
    """
    result = run(chain("Conv Relu Tanh Abs"), devices)
    assert list(map(str, result.partitions)) == [
        "Subgraph 0: [Conv, Relu] -> NPU",
        "Subgraph 1: [Tanh] -> GPU",
        "Subgraph 2: [Abs] -> NPU",
    ]
    assert [partition.precision for partition in result.partitions] == ["float32", "float16", "float32"]


def test_crossings_have_exact_bytes_and_their_conversions():
    text = "layout = 'NHWC'\nprecision = 'float16'\nruntime.layout_sensitive = ['Conv']"
    result = run(chain("Conv Sinh Tanh"), text)
    inner = [each for each in result.crossings if not each.is_interface]
    assert [
        (c.tensor, c.source, c.destination, c.bytes, c.layout_change, c.precision_change) for c in inner
    ] == [
        ("t1", 0, None, 1024, ("NHWC", "NCHW"), ("float16", "float32")),
        ("t2", None, 1, 1024, None, ("float32", "float16")),
    ]
    assert (result.crossing_bytes, len(result.crossings)) == (2048, 4)


def test_share_of_macs():
    result = run(chain("Conv Tanh Conv Relu Conv Abs"), "partitioning.stop_ops = ['Relu']")
    assert (result.macs, result.accelerator_macs) == (3 * 1024, 2 * 1024)


def test_blockers_are_grouped_by_cause_and_ranked_by_gain():
    result = run(chain("Erf Relu Softsign Abs Sinh Neg Sinh Tanh"))
    assert [(each.ops, each.gain.partitions) for each in result.blockers] == [
        (["Sinh"], 2),
        (["Softsign"], 1),
        (["Erf"], 0),
    ]
    assert result.blockers[0].gain.crossing_bytes == 4 * 1024
    assert [finding.nodes for finding in found(result, "GF101")] == [("t5", "t7"), ("t3",)]


BRANCHES = """(float[4] x, bool[1] given) => (float[4] y) {
    y = If(%s) <then_branch = g1 () => (float[4] a) { a = Relu(x) },
                else_branch = g2 () => (float[4] c) { b = Tanh(x) c = Sinh(b) }>
}"""


def test_a_constant_branch_is_flattened_and_another_is_partitioned_inside():
    constant = run(parse(BRANCHES % "always", {"always": np.array([True])}))
    assert (split(constant), constant.cpu) == ([["a"]], [])
    decided = run(parse(BRANCHES % "given"))
    assert (sorted(split(decided)), set(on_cpu(decided))) == ([["a"], ["b"]], {"y", "c"})
    assert not run(parse(BRANCHES % "given"), "runtime.enters_subgraphs = false").partitions


def test_shape_arithmetic_is_folded_only_if_the_runtime_folds():
    model = parse("(float[2,4] x) => (float[2,4] y) { a = Relu(x) s = Shape(a) y = Reshape(a, s) }")
    result = run(model)
    assert [result.placement[node] for node in result.model.walk()] == [0, "folded", 0]
    assert on_cpu(run(model, "runtime.folds = false")) == {"s": "island"}


def test_an_operator_that_the_cpu_lacks_too_is_expanded_in_a_later_round():
    model = chain("Relu HardSwish Tanh")
    result = run(model, "ops.HardSigmoid = {}")
    assert (split(result), result.cpu) == ([["t1"], ["t2"], ["t3"]], [])
    assert split(run(model, "ops.HardSigmoid = {}\npartitioning.joins_rounds = true")) == [["t1", "t2", "t3"]]
    assert on_cpu(run(model, "ops.HardSigmoid = {}\nruntime.expands = { HardSwish = 22 }")) == {
        "t2": "island"
    }


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("partitioning.policy = 'wavse'", "'waves'"),
        ("partitioning.checks = ['partition-need-input']", "'partition-needs-input'"),
        ("runtime.lowerings = ['ort-gellu']", "'ort-gelu'"),
    ],
)
def test_a_mistyped_name_gives_file_key_and_nearest(key, hint):
    with pytest.raises(InputError, match=f"chip.toml: {key.split()[0]}: .*did you mean {hint}"):
        run(chain("Relu"), key)


def test_a_long_chain_needs_no_recursion():
    assert len(run(chain("Relu Sinh " * 1500)).blockers[0].nodes) == 1500


@pytest.mark.parametrize("seed", range(1000, 1025))
def test_random_graphs_are_left_unchanged_and_their_partitions_form_no_cycle(seed):
    model, profile = load(random_model(seed)), target(extends="_qnn-htp-runtime")
    before = written(model)
    result = simulate(model, profile)
    assert detect(result) is not None and written(model) == before
    assert set(result.placement) == set(model.walk())
    assert outline(model, profile).crossing_bytes == result.estimator.estimate(result.groups)[1]
    blocks = nx.DiGraph(
        (result.index_of.get(tensor.producer, tensor.producer), result.index_of.get(step, step))
        for step in result.plan.walk()
        for tensor in step.inputs
        if tensor.producer
    )
    blocks.remove_edges_from(list(nx.selfloop_edges(blocks)))
    assert nx.is_directed_acyclic_graph(blocks)
    assert any(verdict.penalty for verdict in LivePlan(result).verdicts.values()) == bool(result.cpu)
