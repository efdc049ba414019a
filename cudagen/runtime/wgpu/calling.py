"""An entry with a contract as a function."""

import struct
from typing import Any

from ..calls.binding.binding import Binding
from ..calls.binding.member import Given, Member
from ..calls.explanation import Explanation, explanation_of
from ..common.errors import Refusal
from ..description.contracts import OUTPUT
from ..description.parameters import returned
from ..launching.build import Args, Kwargs, Prototype
from .arrays import duplicate, require_copyable
from .dispatching import abstract, is_raw, passed_on, refusing
from .layouts import Signs, has_tail, padded
from .libraries import np, wgpu
from .overlaps import Overlaps
from .planning import Planner
from .plans import QUICK_KEYS, Plan, Plans, is_on_device, key_of_value, read
from .types import Buffer, Handle


class Caller:
    def __init__(self, prototype: Prototype) -> None:
        self._prototype, self._title = prototype, prototype.signature.title
        if not prototype.contract:
            raise TypeError(
                f"{self._title} needs a count of workgroups: call it as "
                "entry[groups](...), or give it a contract"
            )
        self._member, self._plans = Member(prototype), Plans[Plan]()
        self._overlaps = Overlaps(self._member)
        self._arrays = {o.name for o in prototype.contract.operands if o.is_array}
        self._outputs = [each.name for each in self._member.outputs]
        self._only_output = self._outputs[0] if len(self._outputs) == 1 else ""
        self._places = [
            (name, index, at, ctype, struct.Struct(f"<{ctype.code}").pack)
            for name, index, at, ctype in passed_on(self._member)
        ]
        self._passed_on = {name for name, *_ in self._places}
        inputs = self._member.inputs
        self._inputs = [each.name for each in inputs]
        needed = (count for count, each in enumerate(inputs, 1) if not each.default)
        self._fewest = max(needed, default=0)  # of a whole call by position

    def call(self, args: Args, kwargs: Kwargs) -> Any:
        if kwargs or not self._fewest <= len(args) <= len(self._inputs):
            given = self._member.bind(args, kwargs)
        else:
            given = dict(zip(self._inputs, args))  # noqa: B905 (the rest have defaults)
        objects, key = self._read(given)
        plan = self._plans.get(key)
        if not plan:
            binding, planner = self._check(given, objects)
            plan = self._plans.add(key, planner.plan(binding.config.grid))
        slots: list[Any] = plan.slots.copy()
        for name, index, at, ctype, pack in self._places:
            if name in given:
                try:
                    data = pack(ctype.convert(given[name], []))
                except Refusal as refusal:
                    raise refusal.within(name, ctype.name).error(self._title) from None
                old = slots[index]
                slots[index] = old[:at] + data + old[at + ctype.size :]
        for name in self._overlaps.to_copy(objects):
            # A host array is copied to the device before anything is written.
            if is_on_device(objects[name]):
                require_copyable(self._title, name, objects[name])
                objects[name] = duplicate(objects[name])
        plan.run(objects, slots)
        if name := self._only_output:
            return given[name] if name in given else objects[name]
        return returned([given[n] if n in given else objects[n] for n in self._outputs])

    def explain(self, entry: Any, args: Args, kwargs: Kwargs) -> Explanation:
        given = self._member.bind(args, kwargs)
        objects, _ = self._read(given)
        told = explanation_of(self._check(given, objects)[0], entry)
        copied = self._overlaps.to_copy(objects)
        return told._replace(copied=tuple(n for n in self._inputs if n in copied))

    def _read(self, given: Given) -> tuple[Given, object]:
        objects = given.copy()
        keys: list[object] = [*given]
        try:
            for name, value in given.items():
                if name not in self._arrays:
                    key = name in self._passed_on or key_of_value(value)
                elif quick := QUICK_KEYS.get(type(value)):
                    key = quick(value)
                else:
                    objects[name], key = read(value)
                keys.append(key)
        except Refusal as refusal:
            problem = (
                f"{self._member.operands[name]} got {refusal.got}; {refusal.way_out}"
            )
            raise refusal.kind(f"{self._title}: {problem}") from None
        return objects, tuple(keys)

    def _check(self, given: Given, objects: Given) -> tuple[Binding, Planner]:
        member, seen = self._member, dict(given)
        for name in self._arrays.intersection(given):
            if isinstance(objects[name], wgpu.GPUBuffer):
                raise TypeError(
                    f"{self._title}: {name} got a GPUBuffer, which has no shape; pass "
                    "cudagen.wgpu.array(...), or dispatch it as entry[groups](...)"
                )
            if objects[name] is not None:
                seen[name] = abstract(
                    objects[name], next(iter(member.ctypes[name]), None)
                )
                seen[name].dtype = None if is_raw(given[name]) else seen[name].dtype
        member.closeness(seen)  # It raises for a number in the place of an array.
        binding = Binding(member, seen, None, int)
        planner = Planner(self._prototype)
        data = bytearray(self._prototype.signature.layout.size)
        for leaf, value in zip(member.leaves, binding.leaves, strict=True):
            (label, ctype, offset), index = leaf.field, leaf.path[0]
            name = binding.source_of(leaf, value)
            with refusing(self._title, label, ctype.name):
                if isinstance(ctype, Buffer):
                    self._plan_buffer(planner, index, ctype, name, binding, objects)
                elif isinstance(ctype, Handle):
                    planner.handle(index, name or index, given.get(name or "", value))
                else:
                    data[offset : offset + ctype.size] = ctype.encode(
                        given[name] if name else value, []
                    )
        for index, (_, ctype, offset) in enumerate(self._prototype.signature.fields):
            if not isinstance(ctype, (Buffer, Handle)):
                planner.value(index, bytes(data[offset : offset + ctype.size]))
        for name, value in binding.fills.items():
            planner.fill(name, objects.get(name), value)
        return binding, planner

    def _plan_buffer(
        self,
        planner: Planner,
        index: int,
        buffer: Buffer,
        name: str | None,
        binding: Binding,
        objects: Given,
    ) -> None:
        if name is None or (objects.get(name) is None and name not in binding.made):
            return planner.absent(index)
        operand = self._member.operands[name]
        if name in binding.made:
            if has_tail(buffer.each):
                raise Refusal(
                    TypeError,
                    "no array, and only one can tell the length of its last field",
                    f"pass {name}, made with cudagen.wgpu.dtype(its class, length)",
                )
            shape, dtype = binding.made[name]
            is_record = dtype.endswith("record")
            own = padded(buffer.each).base if is_record else np.dtype(dtype)
            on_device = any(map(is_on_device, objects.values()))
            return planner.made(
                index, name, (shape, own), operand.role == OUTPUT, on_device
            )
        value, raw = objects[name], binding.arrays[name].dtype is None
        if (
            buffer.stores
            and operand.shape
            and not (value.dtype.names or operand.dtype or raw)
        ):
            raise Refusal(
                TypeError,
                f"{value.dtype} numbers, where {operand} counts structs",
                "give it cudagen.wgpu.dtype(), or state its dtype in the contract",
            )
        signs = Signs.EITHER if operand.dtype else Signs.OWN
        planner.array(index, name, value, self._member.writes(operand), raw, signs)
