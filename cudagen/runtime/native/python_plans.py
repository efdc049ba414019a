"""Replays plans where there is no C extension, each as one generated function.

It takes the same specs as the extension, and follows the steps that `plan.h` and
`call.h` list. A function's `__doc__` holds its source.

`launch_plan` and `call_plan` raise NotImplementedError or OverflowError for a spec that
they cannot replay.
"""

import struct
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import takewhile
from typing import Any

from ..arrays.array import DEFAULT_STREAM
from ..config import NOTHING, Config
from . import DECLINED
from .argument_buffer import buffers_for
from .python_driver import ATTRIBUTES_FORMAT, CONFIG_SIZE, SHAPE_FORMAT, Driver, Shape
from .python_slots import Checker, Packer, enforce, is_array
from .python_source import Number, Source, as_int, on_integers, tuple_of
from .specs import CallSpec, PlanSpec, Step

# The `while` never repeats. It lets a failed check `break` out to `otherwise`, which
# stands outside the `try` so that its errors reach the caller.
_LAUNCH = """\
def replay(launch, /, *args, **kwargs):
    while not kwargs:
        try:
{body}
            return
        except Exception:
            break
    otherwise(launch, *args, **kwargs)
"""
_CALL = """\
def replay(args, kwargs):
    try:
{body}
    except Exception:
        return DECLINED
{rest}
"""

_SHAPE_BYTES = f"{struct.calcsize(f'<{SHAPE_FORMAT}')}s"
_ATTRIBUTE_BYTES = f"{struct.calcsize(f'<{ATTRIBUTES_FORMAT}')}s"


def launch_plan(spec: PlanSpec, otherwise: Callable[..., None]) -> Callable[..., None]:
    """Return a `__call__` for launches, which calls `otherwise` if it declines."""
    source = Source(give_up="break")
    launch = _Launch(source, spec)
    launch.check(source.unpack("args", spec.argument_count), {})
    driver = source.constant(launch.driver)
    source.add(
        "owner, dimensions, stream, attributes, is_routine, memory = launch._prepared",
        f"if owner is not {driver}:",
        f"    launch._prepared = shape = tuple({driver}.shape_of(launch._config))",
        "    owner, dimensions, stream, attributes, is_routine, memory = shape",
        f"if stream is None: stream = {launch.current_stream}",
    )
    launch.pack_with_shape()
    launch.submit("is_routine", device="launch._config.device")
    return source.define(_LAUNCH.format(body=source.take(3)), otherwise=otherwise)


def call_plan(spec: CallSpec) -> Callable[..., Any]:
    """Return a function of `args` and `kwargs`, which gives a result or `DECLINED`."""
    source = Source(give_up="return DECLINED")
    call = _Call(source, spec)
    call.check_inputs()
    for instruction in spec.program.instructions:
        call.registers.run(*instruction)
    if spec.launch:
        call.launch(spec.launch)
        body = source.take(2)
    else:
        # With no launch, the steps from `first_effect` on do the call's work. They go
        # outside the `try`, so that their errors reach the caller.
        call.take_steps(spec.steps[: spec.first_effect])
        body = source.take(2)
        call.take_steps(spec.steps[spec.first_effect :])
    source.add(f"return {call.objects[spec.result]}")
    text = _CALL.format(body=body, rest=source.take(1))
    return source.define(text, DECLINED=DECLINED)


class _Launch:
    """Writes the lines that check, pack and start one launch.

    The CUlaunchConfig precedes the arguments in one buffer, so one call packs both.
    """

    def __init__(self, source: Source, spec: PlanSpec) -> None:
        self._source, self._spec, self._packer = source, spec, Packer(source, spec)
        array = next(filter(is_array, spec.slots), None)
        self.driver = Driver(spec, has_array=array is not None)
        self.current_stream = str(DEFAULT_STREAM)
        if array and (raw_stream := array.helpers[1]):
            own = source.call(raw_stream, f"{spec.device:d}")
            self.current_stream = f"{own} or {DEFAULT_STREAM}"
        offsets = tuple(CONFIG_SIZE + offset for offset in spec.param_offsets)
        self._buffers = buffers_for(CONFIG_SIZE + spec.size, offsets)
        self._idle = source.constant(self._buffers.idle)
        self._written: list[str] = []

    def check(self, arguments: Sequence[str], known: dict[str, Number]) -> None:
        """Check the arguments. `known` has the bounds of any computed integers."""
        values = self._packer.pack(arguments, known)
        self._written = [values[index] for index in self._spec.written]

    def pack_with_shape(self) -> None:
        """Pack a launch from the locals `dimensions`, `stream` and `attributes`."""
        layout = f"{_SHAPE_BYTES}Q{_ATTRIBUTE_BYTES}"
        self._pack(layout, "dimensions", "stream", "attributes")

    def pack_with_dimensions(self, dimensions: Sequence[Number]) -> None:
        """Pack a launch with no attributes, given its grid, block and shared memory."""
        texts = (each.text for each in dimensions)
        self._pack(f"{SHAPE_FORMAT}Q{_ATTRIBUTE_BYTES[:-1]}x", *texts, "stream")

    def _pack(self, config_layout: str, *config: str) -> None:
        source, idle, (layout, values) = self._source, self._idle, self._packer.layout()
        pack_into = struct.Struct(f"<{config_layout}{layout}").pack_into
        source.add(
            f"held = {idle}.pop() if {idle} else {source.call(self._buffers.new)}",
            "buffer, config, params, _ = held",
            source.call(pack_into, "buffer", "0", *config, *values),
        )
        if self._written and self._spec.note_write:
            source.add(source.call(self._spec.note_write, tuple_of(self._written)))

    def submit(self, is_routine: str, device: str) -> None:
        """Start the kernel directly, or else through `Driver.submit`."""
        source, driver = self._source, self.driver
        function = source.constant(driver.function)
        failed = source.call(driver.launch, "config", function, "params", "None")
        submitted = source.call(driver.submit, "config", "params", "stream", device)
        source.require(f"{is_routine} and not {failed} or {submitted}")
        source.add(f"{self._idle}.append(held)")


class _Call(Checker):
    """Writes the lines of one call.

    Attributes:
        objects: The expression for each argument, and for the result of each step.
    """

    def __init__(self, source: Source, spec: CallSpec) -> None:
        super().__init__(source, spec.program)
        self._spec = spec
        self.objects: list[str] = []
        self._integers: dict[str, Number] = {}  # the objects whose bounds are known

    def check_inputs(self) -> None:
        """Match the arguments to the inputs, check them, and fill the registers."""
        source, inputs, keywords = self.source, self._spec.inputs, self._spec.keywords
        source.require(f"len(kwargs) == {len(keywords)}" if keywords else "not kwargs")
        self.objects += source.unpack("args", len(inputs) - len(keywords))
        self.objects += [source.let(f"kwargs[{source.constant(k)}]") for k in keywords]
        for slot, value in zip(inputs, self.objects, strict=True):
            source.require(self.type_check(value, type(slot.sample)))
        # Check torch's modes first: under `torch.jit.trace`, even reading a shape would
        # be recorded.
        for step in takewhile(lambda step: step.kind == "expect", self._spec.steps):
            self._take(*step)
        for slot, value in zip(inputs, self.objects, strict=True):
            self.check_input(slot, value)

    def take_steps(self, steps: Sequence[Step]) -> None:
        """Take steps, each of which makes the next object."""
        for step in steps:
            self.objects.append(self._take(*step))

    def _take(self, kind: str, payload: Any, operands: tuple[int, ...]) -> str:
        source = self.source
        if kind == "expect":
            function, expected = payload
            source.require(f"{source.call(function)} == {source.constant(expected)}")
            return "None"
        if kind == "constant":
            if type(payload) is int:
                return self._integer(Number.of(payload))
            return self._of_type(type(payload), source.constant(payload))
        if kind == "int":
            return self._integer(as_int(source, self.registers[operands[0]]))
        if kind == "float":
            return self._of_type(float, self.registers[operands[0]].text)
        items = [self.objects[index] for index in operands]
        if kind == "release":
            source.add(f"del {items[0]}")
            return "None"
        if kind == "tuple":
            return self._of_type(tuple, source.let(tuple_of(items)))
        return source.assign(source.call(payload, *items))

    def _integer(self, number: Number) -> str:
        self._integers[number.text] = number
        return self._of_type(int, number.text)

    def _of_type(self, kind: type, value: str) -> str:
        self.source.assume(self.type_check(value, kind))
        return value

    def launch(self, plan: PlanSpec) -> None:
        """Check the launch's shape, take all steps, and start the kernel."""
        source, spec, launch = self.source, self._spec, _Launch(self.source, plan)
        shape = [as_int(source, self.registers[each]) for each in spec.shape_registers]
        has_no_cluster = shape[6].equals(0) and plan.cluster == NOTHING
        is_plain = has_no_cluster and not plan.grid_sync
        if is_plain:
            dimensions = self._plain_dimensions(plan, shape)
        else:
            found = source.call(
                _shape_of, source.constant(launch.driver), *(n.text for n in shape)
            )
            source.add(f"_, dimensions, _, attributes, is_routine, memory = {found}")

        self.take_steps(spec.steps[: spec.first_effect])
        launch.check([self.objects[index] for index in spec.arguments], self._integers)
        source.add(f"stream = {launch.current_stream}")
        if is_plain:
            launch.pack_with_dimensions(dimensions)
        else:
            launch.pack_with_shape()
        self.take_steps(spec.steps[spec.first_effect :])
        launch.submit(
            str(launch.driver.is_routine) if is_plain else "is_routine", "None"
        )

    def _plain_dimensions(self, plan: PlanSpec, shape: list[Number]) -> list[Number]:
        """Check a launch with no attributes. Return its grid, block and shared size."""
        source, grid, block, shared = self.source, shape[:3], shape[3:6], shape[9]
        names = [f"{of}_{axis}" for of in ("grid", "block") for axis in "xyz"]
        facts = dict(zip(names, grid + block, strict=True))
        facts["threads"] = reduce(partial(on_integers, source, "*"), block)
        facts |= {"shared": shared, "device": Number.of(plan.device)}
        enforce(source, plan.limits, facts)
        return [*grid, *block, on_integers(source, "max", shared, Number.of(0))]


def _shape_of(driver: Driver, *numbers: int) -> Shape:
    """Check and pack the numbers of a call's `shape_registers`."""
    grid_x, grid_y, grid_z, block_x, block_y, block_z, x, y, z, shared = numbers
    grid, block = (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
    size, cluster = None if shared < 0 else shared, (x, y, z) if x else None
    return driver.shape_of(Config(grid, block, size, cluster=cluster))
