PROGRAM = """
import asyncio, sys
from pathlib import Path

from cudagen.generator import pipeline
from cudagen.generator.project import packages
from cudagen.generator.report import SILENT, Report
from cudagen.runtime.api.declarations import CUDA_CPP
from cudagen.runtime.dispatch.dispatcher import Dispatcher
from cudagen.runtime.modules.build import Build


async def as_in_a_notebook():
    (package,) = packages.load({"source": Path("kernels"), "output": Path("unused")})
    return pipeline.build(package, Report(SILENT))["a"]


built = asyncio.run(as_in_a_notebook())
build = Build("a", CUDA_CPP, built.model.images, lambda _: built.description, {})
print(Dispatcher(build, ("name", "k")).pack((258,), {}).hex())
print(*(image.kind for image in built.model.images), {"black", "jinja2"} & set(sys.modules))
"""


def test_a_build_needs_no_text_and_runs_within_an_event_loop(tree):
    result = tree.write({"a.cu": "__global__ void k(short n) {}"}).python("-c", PROGRAM)
    assert result.text == "0201\ncubin ptx set()\n"
    assert [path.name for path in tree.root.iterdir()] == ["kernels"]


def test_a_failed_build_names_its_file(tree):
    result = tree.write({"a.cu": "oops"}).python("-c", PROGRAM)
    assert "BuildError: kernels/a.cu: error" in result.text
