"""Layers that keep state between runs."""

from dataclasses import replace

from graphfit.probing.tflite.sketch import Call, Dims, Operand, Sketch, recipe

UNITS, DEPTH, STEPS = 6, 4, 3


def _stored(*shape: int) -> Operand:
    return Operand(shape, "float32", origin="stored")


def _state(*shape: int) -> Operand:
    return Operand(shape, "float32", origin="state")


def _sequence(s: Sketch, batch: int) -> tuple[Dims, dict[str, bool]]:
    """The leading axes of the input, and the option that orders them."""
    if "SEQUENCE" not in s.op:
        return (batch,), {}
    time_major = s.flag("time_major")
    return (STEPS, batch) if time_major else (batch, STEPS), {"time_major": time_major}


@recipe("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(s: Sketch) -> Call:
    s.use_types("float32")
    batch = s.pick("batch", 1, 2)
    leading, options = _sequence(s, batch)
    gates = [_stored(UNITS, DEPTH)] * 4 + [_stored(UNITS, UNITS)] * 4
    peepholes = [_stored(UNITS) if s.flag("peepholes") else None] * 3
    states = [_state(batch, UNITS)] * 2
    inputs = [*gates, *peepholes, *[_stored(UNITS)] * 4, None, None, *states, *[None] * 4]
    data = Operand((*leading, DEPTH), "float32")
    result = replace(data, shape=(*leading, UNITS))
    return s.call(data, *inputs, results=[result], fused_activation_function="TANH", **options)


@recipe("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(s: Sketch) -> Call:
    batch = s.pick("batch", 1, 2)
    leading, options = _sequence(s, batch)
    inputs = (_stored(UNITS, DEPTH), _stored(UNITS, UNITS), _stored(UNITS), _state(batch, UNITS))
    data = Operand((*leading, DEPTH), "float32")
    result = replace(data, shape=(*leading, UNITS))
    return s.call(data, *inputs, results=[result], fused_activation_function="TANH", **options)


@recipe("SVDF")
def svdf(s: Sketch) -> Call:
    inputs = (_stored(UNITS, DEPTH), _stored(UNITS, STEPS), _stored(UNITS), _state(1, STEPS * UNITS))
    return s.call(Operand((1, DEPTH), "float32"), *inputs, results=[Operand((1, UNITS), "float32")], rank=1)
