"""Makes a shader's model from naga's dump and the SPIR-V."""

from typing import Any

from ...runtime.schema.description import (
    HANDLE,
    IMMEDIATE,
    STORAGE,
    UNIFORM,
    EntryInfo,
    Needs,
    Resource,
    entry_row,
)
from ...runtime.schema.images import portable
from ...runtime.schema.targets import parse_version
from ..model.module import Kernel, ModuleModel, Type
from ..project.recipes import Job
from . import spirv
from .naga import Naga
from .shader import Shader
from .types import Node, handle


def reflect(job: Job[Naga], shader: Shader) -> ModuleModel:
    """Return the model of a compiled shader, with a kernel for each compute entry."""
    reflector, recipe = _Reflector(shader), job.recipe
    entries = zip(
        shader.module["entry_points"], shader.analysis["entry_points"], strict=True
    )
    kernels = tuple(
        reflector.kernel(entry.parts, analysis.parts)
        for entry, analysis in entries
        if entry.parts["stage"] == "Compute"
    )
    return ModuleModel(
        name=recipe.name,
        sources=recipe.sources,
        submodules=recipe.submodules,
        runtime=recipe.runtime,
        toolkit=parse_version(job.compiler.version.rpartition(".")[0]),
        images=(portable("spirv", shader.spirv),),
        code=shader.text,
        code_names=("SPIRV", "WGSL"),
        functions=tuple(sorted(kernel.name for kernel in kernels)),
        kernels=kernels,
        variables=(),
        definitions=dict.fromkeys(reflector.structs(), ""),
        constants={},
        warnings=shader.warnings,
    )


class _Reflector:
    def __init__(self, shader: Shader) -> None:
        self._shader, self._module = shader, shader.module
        self._types = shader.types
        self._globals = [row.parts for row in self._module["global_variables"].values()]
        self._sizes = spirv.workgroup_sizes(shader.spirv)
        self._features = spirv.features(shader.spirv)
        if any(each["space"] == "Immediate" for each in self._globals):
            self._features.append("immediates")

    def structs(self) -> list[Type]:
        """Return the author's own structs that a buffer can hold."""
        pairs = zip(self._types, self._shader.analysis["type_flags"], strict=True)
        return [
            type_
            for type_, flags in pairs
            if type_.kind == "struct"
            and "HOST_SHAREABLE" in flags.parts[0]
            and not type_.spelled.startswith("__")
        ]

    def kernel(self, entry: dict[str, Any], analysis: dict[str, Any]) -> Kernel:
        """Describe an entry point. Its parameters are the resources that it uses."""
        sampled = {key.parts["image"] for key in analysis["sampling_set"].values()}
        used = {
            index: self._globals[index]
            for index, use in enumerate(analysis["global_uses"])
            if use.parts != ["0x0"]
        }
        bound = [
            (*self._bound(row, index in sampled), row["name"])
            for index, row in used.items()
            if row["binding"] or row["space"] == "Immediate"
        ]
        # Any `var<immediate>` comes first, and the rest follow by group and binding.
        bound.sort(key=lambda each: (each[0].space != IMMEDIATE, each[0][1:3]))
        params, offset = [], 0
        for _, type_, name in bound:
            params.append((name, type_, offset))
            offset += type_.size
        shared = {
            row["name"]: self._types[row["ty"]]
            for row in used.values()
            if row["space"] == "WorkGroup"
        }
        info = EntryInfo(
            [resource for resource, _, _ in bound],
            # naga adds an override with no name for each size that it must compute.
            {name: each for name, each in self._shader.overrides.items() if name},
            list(map(self._override, entry["workgroup_size_overrides"] or [None] * 3)),
            # WebGPU rounds each variable up to 16 bytes.
            sum(-(-type_.size // 16) * 16 for type_ in shared.values()),
            self._features,
            {name: type_.stride for name, type_ in shared.items() if not type_.size},
        )
        name = entry["name"]
        needs = Needs(block=self._sizes[name])
        return Kernel(name, name, tuple(params), needs, shader=entry_row(info))

    def _override(self, expression: int | None) -> str | None:
        """If an expression is just an `override`, return that override's name."""
        match self._module["global_expressions"].get(expression):
            case "Override", [index]:
                return str(self._module["overrides"][index].parts["name"])
        return None

    def _bound(self, row: dict[str, Any], is_sampled: bool) -> tuple[Resource, Type]:
        """Return how a global variable is bound, and its type as a parameter."""
        type_, space = self._types[row["ty"]], row["space"]
        if space == "Immediate":
            return Resource(IMMEDIATE), type_
        place = row["binding"].parts["group"], row["binding"].parts["binding"]
        if type_.kind == "handle":
            inner: Node = self._module["types"][row["ty"]].parts["inner"]
            return Resource(HANDLE, *place, handle(inner, is_sampled)[1]), type_
        if space == "Uniform":
            return Resource(UNIFORM, *place, {"buffer": {"type": UNIFORM}}), type_
        const = "STORE" not in space.parts["access"].parts[0]
        layout = {"buffer": {"type": f"read-only-{STORAGE}" if const else STORAGE}}
        return Resource(STORAGE, *place, layout), _in_storage(type_, const)


def _in_storage(type_: Type, const: bool) -> Type:
    """Return the parameter type of a storage buffer.

    That is a pointer, except that a single read-only value is passed like a uniform.
    """
    held = type_
    if len(type_.fields) == 1 and type_.fields[0][1].spelled.startswith("array<"):
        held = type_.fields[0][1]  # as in `struct Data { values: array<f32> }`
    is_array = held.spelled.startswith("array<")
    has_tail = bool(held.fields) and not held.fields[-1][1].size
    if const and not (is_array or has_tail):
        return type_
    each = held.element if is_array and held.element else held
    return Type(
        "pointer",
        type_.spelled,
        8,
        each.align,
        width=held.stride if is_array and each.dtype else 0,
        dtype=each.dtype,
        const=const,
        origin=each.origin,
        element=held,
    )
