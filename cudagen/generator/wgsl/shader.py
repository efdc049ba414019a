"""Runs naga on one shader, for its dump of the module and for SPIR-V."""

import codecs
import re
from pathlib import Path
from typing import Any

from ...runtime.backends.wgpu.types import override_value
from ...runtime.errors import Refusal
from ...runtime.schema.description import Override
from ..model.module import Constant
from ..project.recipes import Job
from ..report import SOURCE_ROOT, BuildError
from ..system.runner import Runner
from . import spirv
from .naga import Naga
from .types import nested_narrow_matrix, read_dump, read_types

_COPY = "shader.wgsl"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DIAGNOSTIC = re.compile(rf"(?m)^(\w+: (?:.+\n)+?) *┌─ {_COPY}(:\d+):\d+\n")
_MISSING = re.compile(r"Missing value for pipeline-overridable constant .*'(.*)'")
_PUSH_CONSTANT = re.compile(r"(\bvar\s*<\s*)push_constant\b")
# An entry point that stores a constant, so that the SPIR-V reveals its value.
_PROBE = "@compute @workgroup_size(1) fn cudagen_() {{ var {0}_ = {0}; {0}_ = {0}; }}"


class Shader:
    """One shader, and what naga made of it once `compile` has run.

    naga sees only a copy under a fixed name, so no path can reach its output.

    Attributes:
        text: The source, as naga was given it.
        module: The fields of naga's dump of the module.
        analysis: The fields of naga's analysis of it.
        types: The module's types, by naga's index.
        overrides: Each `override`, by name.
        spirv: The SPIR-V.
        warnings: naga's warnings.
    """

    def __init__(self, job: Job[Naga], runner: Runner, scratch: Path) -> None:
        self._job, self._runner, self._scratch = job, runner, scratch
        self.label = job.recipe.sources[0]
        self._values: dict[str, Constant | None] = {}
        self.text = _as_naga_takes_it(job.labels.path(self.label).read_bytes())

    async def compile(self) -> None:
        """Run naga, or raise `BuildError` if the shader is invalid."""
        if "\0" in self.text:
            raise self._error("it is not text, as it holds a zero byte")
        dump, log = await self._run(self.text, "module.txt")
        parts = read_dump(dump.decode()) if dump else []
        if len(parts) < 2:  # naga dumps an invalid module too, but has no analysis.
            raise BuildError(self._diagnostics(log, "error"))
        self.module, self.analysis = parts
        self.types = read_types(self.module["types"])
        self._refuse_miscompiled()
        self.warnings = (self._diagnostics(log, "warning"),) if log else ()
        self.overrides = {
            row.parts["name"]: self._override(row.parts)
            for row in self.module["overrides"].values()
        }
        code, log = await self._to_spirv(self.text)
        if missing := _MISSING.search(log):
            name = next(n for n, o in self.overrides.items() if o.key == missing[1])
            raise self._error(
                f"SPIR-V needs a value for `override {name}`. Give it a default, or "
                f"set `define` to {name}=VALUE"
            )
        if not code:
            raise BuildError(self._diagnostics(log, "error"))
        self.spirv = spirv.without_names(code)

    def _refuse_miscompiled(self) -> None:
        """Refuse a uniform layout for which naga writes SPIR-V that crashes wgpu."""
        for _, row in self.module["global_variables"].values():
            type_ = self.types[row["ty"]]
            if row["space"] == "Uniform" and (matrix := nested_narrow_matrix(type_)):
                raise self._error(
                    f"naga cannot compile a {matrix} in a struct within the uniform "
                    f"`{row['name']}`. Move it to the outer struct, or declare the "
                    "buffer var<storage, read>"
                )

    async def value_of(self, name: str) -> Constant | None:
        """Return the value of a scalar `const` or `override`; None for other names."""
        if name not in self._values:
            code, _ = await self._to_spirv(f"{self.text}\n{_PROBE.format(name)}")
            self._values[name] = spirv.last_stored(code)
        return self._values[name]

    async def _to_spirv(self, text: str) -> tuple[bytes, str]:
        flags = ["--spirv-version", "1.5"]
        for key, _, value in self.overrides.values():
            if value is not None:
                flags += "--override", f"{key}={value}"
        return await self._run(text, "module.spv", *flags)

    async def _run(self, text: str, output: str, *flags: str) -> tuple[bytes, str]:
        """Run naga. Return its output, which is empty on failure, and its log."""
        (self._scratch / _COPY).write_bytes(text.encode())
        command = self._job.compiler.program, *flags, _COPY, output
        quiet = {"RUST_LOG": "warn", "RUST_BACKTRACE": "0"}
        failed, log = await self._runner.run(command, self._scratch, quiet)
        return b"" if failed else (self._scratch / output).read_bytes(), log

    def _override(self, row: dict[str, Any]) -> Override:
        """Describe an `override`, with any value that the setting `define` gives it."""
        name, type_ = row["name"], self.types[row["ty"]]
        found = Override(
            str(name if row["id"] is None else row["id"]), type_.dtype or ""
        )
        defines = dict(
            each.partition("=")[::2] for each in self._job.recipe.settings.define
        )
        if name not in defines:
            return found
        try:
            value = override_value(found.dtype, _literal(defines[name] or "1"))
        except Refusal as refusal:
            problem = refusal.within(name, type_.spelled).error("the setting `define`")
            raise self._error(str(problem)) from None
        return found._replace(value=value)

    def _error(self, problem: str) -> BuildError:
        return BuildError(f"{SOURCE_ROOT}{self.label}: error: {problem}")

    def _diagnostics(self, log: str, level: str) -> str:
        """Reformat naga's log as `file:line: message`, keeping its excerpts."""
        source = SOURCE_ROOT + self.label
        log = _COLOUR.sub("", log).removeprefix("Could not parse WGSL:\n").strip()
        text, count = _DIAGNOSTIC.subn(lambda m: f"{source}{m[2]}: {m[1]}", log)
        return text if count else f"{source}: {level}: {log.removeprefix(f'{level}: ')}"


def _as_naga_takes_it(data: bytes) -> str:
    """Decode a source, fixing what naga refuses: a BOM, bad UTF-8, `push_constant`."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return _PUSH_CONSTANT.sub(r"\1immediate", re.sub(r"\r\n?", "\n", text))


def _literal(text: str) -> object:
    """Parse a WGSL number. Other text is returned as it is, to be refused later."""
    text = {"true": "1", "false": "0"}.get(text.strip(), text.strip())
    if whole := re.fullmatch(r"(-?(?:0[xX][\da-fA-F]+|0|[1-9]\d*))[iu]?", text):
        return int(whole[1], 0)
    real = re.fullmatch(r"(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[fh]?", text)
    return float(real[1]) if real else text
