"""A compiled call does to the Python around it what the plain call does, or is refused."""

import collections
import contextvars
import copy
import dataclasses
import datetime
import enum
import functools
import io
import itertools
import json
import logging
import math
import os
import random
import threading
import time
import types
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support.compiler import no_compiler

import typedtensor as tt
from typedtensor import nn, optim

SCALE = 1.0


@pytest.fixture(autouse=True)
def _without_a_compiler():
    with no_compiler():
        yield


def full(number=1):
    return tt.full(2, value=float(number))


def shown(value):
    if isinstance(value, tt.Tensor | np.ndarray):
        return np.round(np.array(value.tolist(), float), 4).tolist()
    if isinstance(value, list | tuple):
        return [shown(item) for item in value]
    if isinstance(value, dict):
        return {key: shown(item) for key, item in value.items()}
    return type(value), value


def follows(plans):
    """A test that a story, which yields what it sees, is the same with `wrap=tt.compile`."""

    def decorate(story):
        def test():
            compiled, seen = [], []

            def wrap(function):
                compiled.append(tt.compile(function))
                return compiled[-1]

            for wrapper in (lambda function: function, wrap):
                tt.seed(0)
                seen.append([shown(sight) for sight in story(wrapper)])
            assert seen[0] == seen[1] and len(seen[0]) > 1
            assert max(function._recordings for function in compiled) <= plans

        return test

    return decorate


class Config:
    def __init__(self):
        self.rate = 1.0


class AttributeDict(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class Forwarding:
    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        return getattr(self._inner, name)


def scaled(x):
    return x * SCALE


WAYS = {
    "a field": lambda c: lambda: c.rate,
    "a default": lambda c: lambda held=c: held.rate,
    "a computed name": lambda c: lambda: getattr(c, "ra" + "te".lower()),
    "vars": lambda c: lambda: vars(c)["rate"],
    "a wrapper": lambda c: functools.partial(lambda wrapper: wrapper.rate, Forwarding(c)),
    "a weak reference": lambda c: functools.partial(lambda x: x().rate, weakref.ref(c)),
    "a weak proxy": lambda c: functools.partial(lambda x: x.rate, weakref.proxy(c)),
    "a view": lambda c: functools.partial(sum, vars(c).values()),
    "a read-only mapping": lambda c: functools.partial(types.MappingProxyType(vars(c)).get, "rate"),
    "a chain of mappings": lambda c: functools.partial(collections.ChainMap(vars(c)).get, "rate"),
    "a deep copy": lambda c: lambda: copy.deepcopy(c).rate,
    "a format string": lambda c: lambda: float("{0.rate}".format(c)),  # noqa: UP030, UP032
    "JSON": lambda c: lambda: json.loads(json.dumps(vars(c)))["rate"],
    "a generator": lambda c: lambda: sum(item.rate for item in [c]),
    "a compiled function": lambda c: tt.compile(lambda: c.rate),
    "a checked function": lambda c: tt.checked(lambda: c.rate),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_changed_setting_is_seen_through(way):
    config = Config()
    read = WAYS[way](config)
    function = tt.compile(lambda x: x * read())
    for config.rate in (1.0, 2.0, 3):
        assert function(full()).tolist() == [config.rate] * 2


def test_a_global_of_a_callee_and_a_variable_of_the_process_are_seen(monkeypatch):
    function = tt.compile(lambda x: scaled(x) + int(os.getenv("SHIFT_FOR_A_TEST", "0")))
    assert function(full()).tolist() == [1, 1]
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert function(full()).tolist() == [5, 5] and function._recordings == 1
    monkeypatch.setenv("SHIFT_FOR_A_TEST", "2")
    assert function(full()).tolist() == [7, 7]


@follows(plans=1)
def test_other_tensors_and_floats_need_no_new_plan(wrap):
    state = AttributeDict(rate=0.5, shift=full(), calls=0)

    def function(x):
        state.calls += 1
        return x * (1 - state.rate) + state.shift / state.calls

    function = wrap(function)
    for number in range(4):
        yield function(full(number)), state.calls
        state.rate, state.shift = state.rate / 2, full(number)


@follows(plans=2)
def test_a_branch_on_a_float_needs_a_plan_for_each_way(wrap):
    function = wrap(lambda x, rate: x * rate if isinstance(rate, float) and rate > 0 else -x)
    for rate in (0.5, -1.0, 2.0, 0.0, 3.0):
        yield function(full(), rate)


@follows(plans=3)
def test_a_float_that_python_reads_is_guarded_by_value(wrap):
    function = wrap(lambda x, rate: x * math.sqrt(rate) * {4.0: 7}.get(rate, 1))
    for rate in (4.0, 9.0, 4.0, 0.0, 9.0):
        yield function(full(), rate)


@follows(plans=3)
def test_caches_in_dataclasses_fill_and_new_ones_reuse_the_plans(wrap):
    @dataclasses.dataclass(slots=True)
    class Cache:
        keys: object = None

    class Block(nn.Module):
        def __init__(self):
            self.key = nn.Linear(2, 2)

        def forward(self, x, cache):
            key = self.key(x)[None]
            cache.keys = key if cache.keys is None else tt.concat([cache.keys, key])
            return cache.keys.sum(axis=0)

    blocks = [Block(), Block()]

    @wrap
    def decode(x, caches):
        for block, cache in zip(blocks, caches, strict=True):
            x = block(x, cache)
        return x

    for _ in range(2):
        caches = [Cache(), Cache()]
        for token in range(3):
            yield decode(full(token), caches), caches[1].keys


@follows(plans=1)
def test_a_cache_that_is_written_in_place_may_be_another_at_each_call(wrap):
    write = wrap(lambda cache, x, at: cache["k"].assign(cache["k"].with_slice(x, start=at)))
    caches = [{"k": tt.zeros(6)}, {"k": tt.zeros(6)}]
    for at in range(4):
        yield write(caches[at % 2], full(at), tt.tensor(at)), caches


@follows(plans=2)
def test_a_tensor_with_a_tape_is_kept_for_the_next_step(wrap):
    class Recurrent(nn.Module):
        def __init__(self):
            self.layer, self.hidden = nn.Linear(2, 2), tt.zeros(2)

        def forward(self, x):
            self.hidden = self.layer(x + self.hidden.detach()).tanh()
            return self.hidden

    model = Recurrent()
    opt = optim.SGD(model, lr=0.1)
    step = wrap(lambda x: opt.step(model(x.trace()).sum().backward()))
    for _ in range(4):
        step(full())
        yield model.hidden, model.layer.weight


def test_what_is_kept_or_written_to_is_cut_from_its_tape():
    layer, kept = nn.Linear(2, 2), [tt.zeros(3, 2)]

    @tt.compile
    def function(x):
        kept[0][1] = layer(x)
        kept.append(layer(x.trace()))

    function(full())
    assert kept[0][1].tolist() == kept[1].tolist()
    for tensor in kept:
        with pytest.raises(tt.TapeError, match="weight"):
            tensor.trace()


@follows(plans=5)
def test_gradients_accumulate_under_a_counter_that_also_warms_up(wrap):
    model = nn.Linear(2, 1)
    opt, total, count = optim.SGD(model), tt.Gradients(), 0

    @wrap
    def step(x):
        nonlocal total, count
        total, count = total + model(x.trace()).sum().backward(), count + 1
        if count % 3 == 0:
            opt.lr = 0.1 * min(1.0, count / 8)
            opt.step(total)
            total = tt.Gradients()

    for number in range(20):
        step(full(number))
        yield model.weight, count, opt.lr


@follows(plans=1)
def test_a_log_that_only_grows_needs_one_plan(wrap):
    history = {"loss": [], "recent": collections.deque(maxlen=2)}

    @wrap
    def step(x):
        history["loss"].append(x.sum())
        history["recent"].append((x * 2, "text"))

    for number in range(4):
        step(full(number))
        yield history["loss"], list(history["recent"])


@follows(plans=2)
def test_a_frozen_state_is_carried_through_calls(wrap):
    State = dataclasses.make_dataclass("State", ["x", "count", "rate"], frozen=True)
    advance = wrap(lambda s: dataclasses.replace(s, x=s.x * s.rate, count=s.count + 1))
    state = State(full(), 0, 2.0)
    for _ in range(6):
        state = advance(state)
        yield state.x, state.count, state.rate


@follows(plans=6)
def test_layers_that_are_popped_replaced_tied_or_hooked(wrap):
    class Stack(nn.Module):
        def __init__(self):
            self.layers = [nn.Linear(2, 2) for _ in range(4)]

        def forward(self, x):
            return functools.reduce(lambda h, layer: layer(h), self.layers, x)

    model, seen = Stack(), []
    function, layers = wrap(model), model.layers
    for change in [
        layers.pop,
        lambda: layers.__setitem__(2, nn.Sequential(nn.Tanh())),
        lambda: setattr(layers[1], "weight", layers[0].weight),
        lambda: layers[2][0].register_forward_hook(lambda _, inputs, out: seen.append(out)),
        lambda: setattr(layers[2][0], "forward", lambda x: x * 3),
    ]:
        yield function(full())
        change()
        yield function(full(2)), seen


@follows(plans=3)
def test_what_is_computed_once_and_kept(wrap):
    class Tables:
        base = 2.0

        @functools.cached_property
        def powers(self):
            return self.base ** tt.arange(2).astype(tt.f32)

    @functools.cache
    def mask():
        return full(tables.base)

    tables = Tables()
    function = wrap(lambda x: x * tables.powers + mask())
    for tables.base in (2.0, 3.0, 4.0):
        yield function(full())
    mask.cache_clear()
    yield function(full())


@follows(plans=4)
def test_arrays_enums_and_the_state_of_a_thread_or_context(wrap):
    Mode = enum.Enum("Mode", "UP DOWN")
    counts, local = np.zeros(4, np.float32), threading.local()
    shift, local.mode = contextvars.ContextVar("shift", default=0), Mode.UP

    @wrap
    def function(x):
        counts[0] += 1
        return (x if local.mode is Mode.UP else -x) * counts[:2] + shift.get()

    yield function(full()), counts
    local.mode = Mode.DOWN
    yield function(full()), counts
    shift.set(3)
    yield function(full()), counts


@follows(plans=2)
def test_a_store_of_what_is_already_there_is_repeated_too(wrap):
    state = SimpleNamespace(busy=True)

    @wrap
    def function(x):
        state.busy = True

    for state.busy in (True, False, True):
        function(full())
        yield state.busy


@follows(plans=1)
def test_a_generator_that_is_seeded_inside_starts_again(wrap):
    function = wrap(lambda: tt.randn(2, rng=np.random.default_rng(0)) + random.Random(1).random())
    yield from (function() for _ in range(3))


@follows(plans=2)
def test_a_half_precision_average_keeps_its_own_master_copy(wrap):
    update = wrap(lambda target, source: optim.ema_update(target, source, decay=0.999))
    targets = [{"w": tt.ones(1, dtype=tt.bf16)} for _ in range(2)]
    for at in range(20):
        update(targets[at % 2], {"w": tt.full(1, value=2.0 - at % 2, dtype=tt.bf16)})
        yield targets


@follows(plans=3)
def test_a_compiled_module_has_the_attributes_of_the_module(wrap):
    class Gain(nn.Module):
        def __init__(self):
            self.layer, self.gain, self.drop = nn.Linear(2, 2), 1.0, nn.Dropout(0.5)

        def forward(self, x):
            return self.drop(self.layer(x.trace())).detach() * self.gain

    model = wrap(Gain())

    @wrap
    def halve(x):
        model.gain /= 2
        return x * model.gain

    for model.gain in (1.0, 2.0, 3.0):
        yield model(full()), halve(full()), model(full()), model.parameters()
        model.eval()


def test_it_prints_and_logs_only_while_it_is_recorded(capsys, caplog):
    state = SimpleNamespace(step=0, rate=0.5)

    @tt.compile
    def function(x):
        state.step += 1
        print(f"step {state.step} at {state.rate:.1f}", time.time() > 0)
        logging.getLogger(__name__).warning("step %d", state.step)
        return x * state.rate

    for state.rate in (0.5, 0.25):
        assert function(full()).tolist() == [state.rate] * 2
    assert (capsys.readouterr().out, caplog.messages) == ("step 1 at 0.5 True\n", ["step 1"])


def test_a_function_that_fails_while_it_is_recorded_changes_nothing():
    state = SimpleNamespace(count=0, rate=0.5, log=[], x=None)

    def function(x):
        state.count, state.x = state.count + 1, x * state.rate
        state.log.append(x)
        return x @ tt.ones(3)

    with pytest.raises(tt.ShapeError):
        tt.compile(function)(full())
    assert shown(vars(state)) == shown({"count": 0, "rate": 0.5, "log": [], "x": None})


TICKS, STREAM, TEXT, KEPT = itertools.count(), np.random.default_rng(0), io.StringIO(), []
LAYER = nn.Linear(2, 2)
OPTIMIZER = optim.SGD(LAYER)
REFUSED = {
    "`random`": lambda: random.choice([1, 2]),
    "`np.random`": lambda: np.random.beta(2, 2),
    "`STREAM`": lambda: STREAM.random(),
    "`os.urandom`": lambda: np.random.default_rng(),
    "`tt.seed`": lambda: tt.seed(0),
    "`time.perf_counter`": lambda: time.perf_counter(),
    "`datetime.now`": lambda: datetime.datetime.now(),
    "the iterator `TICKS`": lambda: next(TICKS),
    "`TEXT`": lambda: TEXT.getvalue(),
    "`open`": lambda: open(__file__),  # noqa: SIM115
    "another thread": lambda: threading.Thread(target=print).start(),
    "make a layer": lambda: nn.Linear(2, 2),
    "make an optimizer": lambda: optim.SGD(LAYER),
    "`weight_decay`": lambda: setattr(OPTIMIZER, "weight_decay", 0.1),
    "a parameter and keeps it in `KEPT`": lambda: KEPT.append(nn.parameter(full())),
    "a function and keeps it in `KEPT`": lambda: KEPT.append((lambda x: lambda: x)(full())),
}


@pytest.mark.parametrize("thing", REFUSED)
def test_a_refusal_has_the_name_and_the_line(thing):
    with pytest.raises(tt.GraphError) as caught:
        tt.compile(lambda x: (REFUSED[thing](), x)[1])(full())
    assert thing in str(caught.value)
    assert f"{__file__}, line {REFUSED[thing].__code__.co_firstlineno})" in str(caught.value)
    assert not KEPT and repr(TICKS) == "count(0)"


@pytest.mark.parametrize("attempt", [lambda x: x.sum().item(), lambda x: random.random()])
def test_a_refusal_that_the_function_catches_still_counts(attempt):
    def function(x):
        try:
            return x * attempt(x)
        except Exception:
            return x

    with pytest.raises(tt.GraphError):
        tt.compile(function)(full())


def test_an_error_that_the_plain_function_would_catch_is_refused():
    @tt.compile
    def function(x, index):
        try:
            return x[index]
        except IndexError:
            return x[:1]

    assert function(full(3), tt.tensor([0])).tolist() == [3]
    with pytest.raises(tt.GraphError, match="might have caught"):
        function(full(3), tt.tensor([5]))
