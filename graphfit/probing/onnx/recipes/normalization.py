"""Normalisations, softmax and losses."""

import numpy as np

from graphfit.probing.choices import require
from graphfit.probing.onnx.sketch import Call, Sketch, recipe

EPSILONS = (1e-12, 0.01, 0.0)


@recipe("BatchNormalization")
def batch_norm(s: Sketch) -> Call:
    shape = s.shape(least=2)
    roles = {"scale": "weight", "B": "bias", "mean": "setting", "var": "setting"}
    parameters = [s.operand(name, shape[1:2], role=role, channel_axis=0) for name, role in roles.items()]
    settings = s.options(epsilon=EPSILONS, training_mode=(1,))
    return s.call(s.data(shape), *parameters, outputs=3 if "training_mode" in settings else 1, **settings)


@recipe("InstanceNormalization", "GroupNormalization")
def instance_norm(s: Sketch) -> Call:
    shape = s.shape(least=3)
    settings = s.options(epsilon=EPSILONS)
    if s.op == "GroupNormalization":
        groups = settings["num_groups"] = s.pick("num_groups", 2, 1, 4)
        require(shape[1] % groups == 0)
    scale, bias = s.operand("scale", shape[1:2], channel_axis=0), s.operand("B", shape[1:2], role="bias")
    return s.call(s.data(shape), scale, bias, results=[s.data(shape)], **settings)


@recipe("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(s: Sketch) -> Call:
    shape = s.shape(3, 1, 2, 4, 5, 6)
    axis = s.axis(len(shape))
    tail = shape[axis:]
    forms = {"tail": tail, "padded": (1,) * (len(shape) - len(tail)) + tail, "one": (1,), "full": shape}
    parameters = forms[s.pick("scale shape", *forms)]
    inputs = [s.data(shape), s.operand("scale", parameters, channel_axis=0)]
    settings = s.options(epsilon=EPSILONS)
    if s.op != "LayerNormalization":
        return s.call(*inputs, results=[s.data(shape)], axis=axis, **settings)
    bias = s.operand("B", parameters, role="bias") if s.flag("has bias", True) else None
    return s.call(*inputs, bias, outputs=s.pick("outputs", 1, 2, 3), axis=axis, **settings)


@recipe("LpNormalization", "Softmax", "LogSoftmax", "Hardmax", "LogCumSumExp")
def along_axis(s: Sketch) -> Call:
    shape = s.shape(least=1)
    return s.call(s.data(shape), axis=s.axis(len(shape)), **s.option("p", 1))


@recipe("MeanVarianceNormalization")
def mean_variance(s: Sketch) -> Call:
    shape = s.shape(4)
    return s.call(s.data(shape), results=[s.data(shape)], **s.option("axes", (2, 3), (1, 2, 3), (3,)))


@recipe("LRN")
def local_response(s: Sketch) -> Call:
    settings = s.options(alpha=(0.0002, 1.0), beta=(0.5,), bias=(2.0,))
    return s.call(s.data(s.shape(4, 3, 5)), size=s.pick("size", 3, 1, 2, 4, 5, 7), **settings)


@recipe("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(s: Sketch) -> Call:
    shape = s.shape(2, 3, 4, cap=64)
    labels = s.setting("labels", np.zeros((shape[0], *shape[2:])))
    weights = s.operand("weights", shape[1:2]) if s.flag("has weights") else None
    return s.call(s.data(shape), labels, weights, **s.options(reduction=("none", "sum"), ignore_index=(1,)))
