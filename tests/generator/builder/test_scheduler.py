PROGRAM = """
import asyncio
from pathlib import Path

from cudagen.generator import pipeline
from cudagen.generator.project import packages
from cudagen.generator.report import SILENT, Report


async def as_in_a_notebook():
    (package,) = packages.load({"source": Path("kernels"), "output": Path("generated")})
    pipeline.generate(package, pipeline.Options(), Report(SILENT))


asyncio.run(as_in_a_notebook())
from generated import a
print(a.k.pack(258).hex())
"""


def test_a_build_runs_within_an_event_loop(tree):
    result = tree.write({"a.cu": "__global__ void k(short n) {}"}).python("-c", PROGRAM)
    assert result.text == "0201\n"


def test_a_failed_build_names_its_file(tree):
    result = tree.write({"a.cu": "oops"}).python("-c", PROGRAM)
    assert "1 module failed, so the output is as it was: kernels/a.cu" in result.text
