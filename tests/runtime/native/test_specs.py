"""The extension validates a plan when it is made, since replaying it checks nothing."""

from types import SimpleNamespace

import pytest
from support import fake_arrays
from support.paths import needs_extension

from cudagen.runtime import native
from cudagen.runtime.native import encoding
from cudagen.runtime.native.specs import (
    CallSpec,
    DriverFields,
    PlanSpec,
    ProgramSpec,
    SlotSpec,
    Step,
)

pytestmark = needs_extension


def slot(kind, sample, **fields):
    return SlotSpec(kind, sample, (), (), 0, 0, -1, 0, -1, 0)._replace(**fields)


def program(*instructions, registers=(0,) * 8):
    return ProgramSpec(registers, instructions)


def with_table(*table):
    """Return a program that searches a table, which starts at register 4."""
    return program(("nearest", 0, 4, 4), registers=(0, 0, 0, 0, *table))


INTEGER = slot("integer", 1, size=4)
PAIR = slot("sequence", (1.0, 2.0))
ITEM = slot("float", 1.0, helpers=(1e38,), offset=4, size=4, parent=1, key=1)
ARRAY = slot(
    "torch",
    fake_arrays.Tensor(),
    helpers=(fake_arrays.torch.float32, None, None, None),
    offset=8,
    size=8,
)
DRIVER = DriverFields(*range(1, 9), is_capturing=0, can_wait=False, has_carveout=False)
PLAN = PlanSpec(
    slots=(INTEGER, PAIR, ARRAY, ITEM),
    argument_count=3,
    size=16,
    param_offsets=(0, 4, 8),
    program=program(("load", 4, 12, -4), ("store", 7, 8, 8), ("+", 7, 7, 7)),
    written=(2,),
    note_write=print,
    driver=DRIVER,
    device=0,
    limits=(("threads", 1, 1024, 1),),
    special_limits=(),
    cluster=(0, 0, 0),
    grid_sync=False,
)


def with_slot(index, **fields):
    slots = list(PLAN.slots)
    slots[index] = slots[index]._replace(**fields)
    return {"slots": tuple(slots)}


def call_spec(**fields):
    """Return a call with two inputs and three steps, so its objects are 0 to 4."""
    spec = CallSpec(
        inputs=(INTEGER, ARRAY._replace(rank=2, first_register=3)),
        keywords=("x",),
        steps=(Step("int", None, (7,)), Step("tuple", None, (2, 2)), Step("constant")),
        first_effect=2,
        result=4,
        program=program(),
        launch=native.extension.plan(PLAN),
        arguments=(0, 3, 1),
        shape_registers=(7,) * 10,
    )
    return spec._replace(**fields)


@pytest.mark.parametrize(
    "fields",
    [{}, {"program": with_table(1, 1, 8, 0, 1.0, 1.0)}, with_slot(2, rank=3)],
)
def test_a_plan_may_reach_its_last_byte_and_register(fields):
    assert type(native.extension.plan(PLAN._replace(**fields))).__name__ == "Plan"
    assert type(native.extension.call_plan(call_spec())).__name__ == "CallPlan"


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"size": -1}, "size is -1"),
        ({"argument_count": 5}, "argument_count is 5"),
        ({"argument_count": -1}, "argument_count is -1"),
        ({"param_offsets": (0, 4, 17)}, "param_offsets is 17"),
        ({"param_offsets": (-1,)}, "param_offsets is -1"),
        ({"written": (4,)}, "written is 4"),
        ({"device": -1}, "device is -1"),
        ({"driver": DRIVER._replace(launch=0)}, "launch is null"),
        ({"limits": ("threads",)}, "not a tuple"),
        (with_slot(0, offset=-1), "offset is -1"),
        (with_slot(0, offset=13), "end of a slot is 17"),
        (with_slot(0, offset=2**31 - 1), "end of a slot"),
        (with_slot(0, size=16), "size of an integer is 16"),
        (with_slot(0, parent=0), "an argument has a parent"),
        (with_slot(0, kind="bytes"), "not bytes"),
        (with_slot(1, sample=5), "neither a tuple nor a list"),
        (with_slot(2, offset=12, size=4), "less than a pointer"),
        (with_slot(2, rank=-2), "rank is -2"),
        (with_slot(2, rank=4), "first register of an array"),
        (with_slot(2, rank=3, first_register=2), "first register of an array is 2"),
        (with_slot(3, size=2), "size of a float"),
        (with_slot(3, parent=-1), "parent of a part is -1"),
        (with_slot(3, parent=3), "parent of a part is 3"),
        (with_slot(3, parent=0), "parent of an item"),
        (with_slot(3, key=2), "index of an item is 2"),
        (with_slot(3, key=-1), "key is -1"),
        ({"program": program(registers=(0,))}, "a register for the size of each slot"),
        ({"program": program(("+", 8, 0, 0))}, "target register is 8"),
        ({"program": program(("+", 0, -1, 0))}, "operand register is -1"),
        ({"program": program(("guard", 0, 0, 8))}, "operand register is 8"),
        ({"program": program(("load", 0, 13, -4))}, "offset of a load or store is 13"),
        ({"program": program(("load", 0, 0, 0))}, "width of a load or store is 0"),
        ({"program": program(("store", 0, -1, 4))}, "offset of a load or store is -1"),
        ({"program": program(("store", 0, 0, -4))}, "width of a load or store is -4"),
        ({"program": with_table(1)}, "register of a table"),
        ({"program": with_table(0, 0, 0, 1.0)}, "table's rows is 0"),
        ({"program": with_table(1, 2**62, 0, 1.0)}, "table's sizes"),
        ({"program": with_table(2, 1, 0, 0, 1.0, 1.0)}, "length of a table is 9"),
        ({"program": with_table(1, 1, 10, 0, 1.0, 1.0)}, "register of a size is 10"),
    ],
)
def test_a_malformed_plan_is_refused(fields, problem):
    with pytest.raises(ValueError, match=f"malformed plan: .*{problem}"):
        native.extension.plan(PLAN._replace(**fields))


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"keywords": ("x", "y", "z")}, "number of keywords is 3"),
        ({"inputs": (INTEGER._replace(first_register=8),)}, "register of a number"),
        ({"inputs": (ARRAY._replace(rank=2, first_register=4),)}, "first register"),
        ({"inputs": (PAIR,)}, "only a launch can have"),
        ({"inputs": (ITEM,)}, "an input has a parent"),
        ({"program": program(("load", 0, 0, 4))}, "offset of a load or store"),
        ({"steps": (Step("jump"),)}, "unknown kind"),
        ({"steps": (Step("tuple", None, (2,)),)}, "operands is 2"),
        ({"steps": (Step("call", print, (-1,)),)}, "operands is -1"),
        ({"steps": (Step("float", None, (8,)),)}, "operands is 8"),
        ({"steps": (Step("int"),)}, "needs one register"),
        ({"steps": (Step("expect", (print,)),)}, "its expected value"),
        ({"first_effect": 4}, "first_effect is 4"),
        ({"result": 5}, "result is 5"),
        ({"launch": print}, "not a plan"),
        ({"arguments": (0, 3)}, "launch's arguments is 2"),
        ({"arguments": (0, 4, 1)}, "arguments is 4"),  # It is made after the packing.
        ({"shape_registers": (7,) * 9}, "shape's registers is 9"),
        ({"shape_registers": (8,) * 10}, "shape_registers is 8"),
    ],
)
def test_a_malformed_call_plan_is_refused(fields, problem):
    with pytest.raises(ValueError, match=f"malformed plan: .*{problem}"):
        native.extension.call_plan(call_spec(**fields))


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        (tuple(PLAN), AttributeError),
        (SimpleNamespace(**PLAN._asdict()), TypeError),
        (PLAN._replace(slots=list(PLAN.slots)), TypeError),
        (PLAN._replace(size="16"), TypeError),
        (PLAN._replace(**with_slot(3, helpers=())), TypeError),
    ],
)
def test_a_spec_of_the_wrong_types_is_refused(spec, error):
    with pytest.raises(error):
        native.extension.plan(spec)


@pytest.mark.parametrize(
    "fields",
    [
        {"size": 4097},
        {"param_offsets": (0,) * 65},
        {"slots": (INTEGER,) * 257},
        {"slots": (INTEGER,) * 65, "argument_count": 65},
        {"limits": (("threads", 0, 64, 32),)},
        {"limits": (("colour", 0, 1, 1),)},
        {"program": program(("load", 0, 0, 16))},
        with_slot(2, kind="numba"),
    ],
)
def test_a_plan_beyond_the_extension_is_told_from_a_malformed_one(fields):
    with pytest.raises(NotImplementedError, match="does not support"):
        native.extension.plan(PLAN._replace(**fields))


@pytest.mark.parametrize(
    "fields",
    [
        {"program": program(registers=(0,) * 2049)},
        {"program": program(registers=(2**63,) * 8)},
        {"steps": (Step("constant"),) * 255},
        {"steps": (Step("tuple", None, (0,) * 25),)},
    ],
)
def test_a_call_beyond_the_extension_gets_no_plan(fields):
    assert encoding.call_plan(call_spec(launch=PLAN, **fields)) is None


def test_what_is_not_a_plan_is_never_replayed(typed, cuda, tensor):
    launch_plan = native.extension.plan(PLAN)
    call_plan = native.extension.call_plan(call_spec())
    typed.tail._plans += [None, call_plan]
    typed.tail[1, 1](tensor(1, dtype="int32"), 1)
    assert len(cuda.launches) == 1

    function = type("Function", (native.NativeBase,), {"_call": lambda _: "slow"})()
    for calls in [None, launch_plan], None:
        function._calls = calls
        assert function() == "slow"
