"""Plans as plain data, which both the C extension and generated Python replay."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..schema.description import Dimensions

Checks = tuple[tuple[str, int, int, int], ...]  # (fact, least, most, step)


class ProgramSpec(NamedTuple):
    """The arithmetic that a plan replays, as a tracer's `Program` packs it."""

    registers: tuple[float, ...] = ()  # their initial values
    instructions: tuple[tuple[str, int, int, int], ...] = ()  # (name, target, a, b)


class DriverFields(NamedTuple):
    """What a plan needs to start a kernel through the driver's C interface."""

    function: int  # the CUfunction
    context: int  # the CUcontext that it is loaded in
    # The addresses of the driver's functions:
    launch: int
    launch_ex: int
    get_context: int
    get_device: int
    push_context: int
    pop_context: int
    is_capturing: int  # 0 unless a launch that a graph captures needs the slow path
    # Whether `dependent=` and `carveout=` have any effect:
    can_wait: bool
    has_carveout: bool


class SlotSpec(NamedTuple):
    """A `Slot`, reduced to what a replay needs of it."""

    kind: str
    sample: object
    checks: Checks
    helpers: tuple[object, ...]  # whatever else a slot of this kind needs
    offset: int
    size: int
    rank: int
    first_register: int
    parent: int
    key: str | int


class PlanSpec(NamedTuple):
    """A launch plan. `plan.h` tells how it is replayed."""

    slots: tuple[SlotSpec, ...]  # one for each argument, and then for each part
    argument_count: int
    size: int  # the bytes of the packed arguments
    param_offsets: tuple[int, ...]
    program: ProgramSpec
    written: tuple[int, ...]  # the slots of the arrays that the kernel changes
    # Tells the array library that the kernel writes those arrays.
    note_write: Callable[[Any], object] | None
    driver: DriverFields
    device: int
    limits: Checks  # the limits of every launch
    special_limits: Checks  # the further limits of a clustered or cooperative launch
    cluster: Dimensions  # the cluster that the kernel was compiled for, or zeros
    grid_sync: bool
    # Its grid was computed for the whole GPU, so it must not run in a green context.
    fills_gpu: bool = False


class Step(NamedTuple):
    """One step of a call plan, which makes one object.

    The objects of a call are its arguments, and then one from each step.

    | Kind | What it makes |
    |---|---|
    | `constant` | The payload |
    | `int`, `float` | The number in the register that is its one operand |
    | `tuple` | A tuple of its operands, which are indices of objects |
    | `call` | The result of calling the payload with those objects |
    | `expect` | Nothing of use. It is a guard; its payload is (function, result) |
    | `release` | Nothing of use. It frees an earlier step's object |
    """

    kind: str
    payload: object = None
    operands: tuple[int, ...] = ()


class CallSpec(NamedTuple):
    """A call plan. `call.h` tells how it is replayed."""

    inputs: tuple[SlotSpec, ...]
    keywords: tuple[str, ...]  # the names of the last inputs
    steps: tuple[Step, ...]
    first_effect: int  # the first step that changes anything which the caller can see
    result: int  # the object that the call returns
    program: ProgramSpec = ProgramSpec()
    launch: Any = None  # a `PlanSpec`, unless the last steps make the call
    arguments: tuple[int, ...] = ()  # the objects that the launch takes
    # The registers that hold the grid, block, cluster and `shared` (-1 if unset).
    shape_registers: tuple[int, ...] = ()
