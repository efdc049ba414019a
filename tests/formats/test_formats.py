"""Packages that earlier releases generated still import, check and run."""

import shutil
import struct
from pathlib import Path

import pytest
from support.fake_arrays import Interface

from cudagen import stdlib
from cudagen.generator import manifest
from cudagen.generator.rendering import imports
from cudagen.runtime import declare

FORMATS = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def earlier(request, tree):
    shutil.copytree(request.param, tree.root, dirs_exist_ok=True)
    return tree


def test_every_format_is_kept():
    assert declare.FORMAT == imports.FORMAT == manifest.FORMAT == len(FORMATS)


def test_it_is_still_fresh_and_readable(earlier):
    assert earlier.command("--check").status == 0
    assert "geo::fill<int>" in earlier.command("inspect", "generated").text


def test_it_still_launches(earlier, install_driver):
    cuda = install_driver([90])
    package = earlier.load()
    module, y = package.nn.all, Interface()
    params = module.Params(
        flag=True, range=(1, 2), mode=module.Mode.Multiply, taps=[3, 4], source=None
    )
    module.gain.set(module.TILE)
    module.apply[1, 1](params, b"abcd", 0.5, y)
    stdlib.kernel(f"{package.__name__}.nn.all.geo::fill")[1, 1](Interface("int32"), 1)
    module.scale[1, 1](1.0, c=2.0)
    applied, filled, scaled = cuda.launches
    layout = "<?7x2fBx2h2xQ4se2xQ"
    assert applied.data == struct.pack(
        layout, 1, 1, 2, 200, 3, 4, 0, b"abcd", 0.5, y.address
    )
    assert b".target sm_80" in applied.image
    assert (filled.symbol, scaled.symbol) == (
        "_ZN3geo4fillIiEEvPT_S1_",
        "_ZN3geo5scaleEff",
    )
    assert module.gain.get() == 8
