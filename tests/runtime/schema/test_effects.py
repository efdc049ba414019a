"""What a kernel's PTX shows that it may do. Each kernel's name gives the answer."""

import pytest

from cudagen import stdlib
from cudagen.runtime.modules.module import registry
from cudagen.runtime.schema.effects import ModuleEffects
from cudagen.runtime.schema.images import Image, portable
from cudagen.runtime.schema.ptx import Functions


@pytest.fixture(params=[("--compiler", "nvrtc"), ("--debug",), ()], ids=str)
def kernels(request, build):
    name = build("effects", "--no-cubin", *request.param).load().effects.__name__
    built = registry[name].build()
    return {k.name: built.find(("name", k.name))[0] for k in built.description.kernels}


def test_pointers_that_are_only_loaded_from(kernels):
    found = {
        (name, field.name): kernel.effects.may_write_through(field.offset)
        for name, kernel in kernels.items()
        for field in kernel.signature.fields
        if field.ctype.holds_pointers and name != "fields"
    }
    assert len(found) == 40
    assert found == {key: key[1].startswith("w") for key in found}


def test_the_fields_of_a_struct(kernels):
    assert list(map(kernels["fields"].effects.may_write_through, (0, 8))) == [
        False,
        True,
    ]


def test_kernels_that_use_a_variable_which_some_kernel_writes(kernels):
    ordered = {name for name, kernel in kernels.items() if kernel.effects.is_ordered}
    assert ordered == {name for name in kernels if name.startswith("ordered_")}


def test_kernels_that_add_floats_atomically(kernels):
    adding = {
        n for n, kernel in kernels.items() if kernel.effects.adds_floats_atomically
    }
    assert adding == {name for name in kernels if name.startswith("adds_")}


def test_unoptimised_code_hides_no_write(tree):
    tree.copy_case("effects").write(
        {"pyproject.toml": '[tool.cudagen]\nflags = ["-G"]'}
    )
    tree.generate("--no-cubin")
    built = registry[tree.load().effects.__name__].build()
    for info in built.description.kernels:
        effects = built.effects.of(info.symbol)
        assert effects.is_ordered or not info.name.startswith("ordered_"), info.name
        for name, _, offset in info.params:
            assert effects.may_write_through(offset) or name[0] != "w", info.name


def test_every_target_counts(build):
    source = """extern "C" __global__ void k(float* y) {
    #if __CUDA_ARCH__ >= 900
      *y = 1;
    #endif
    }"""
    name = build({"a.cu": source}, arch="80,90").load().a.__name__
    assert registry[name].build().effects.of("k").may_write_through(0)


def test_a_write_is_found_by_reading_only_its_kernel_and_what_that_calls(monkeypatch):
    text = """
    .func store(.param .b64 p) { ld.param.u64 %rd1, [p]; st.u8 [%rd1], 0; }
    .entry other() { ret; }
    .entry k(.param .u64 y) {
      ld.param.u64 %rd1, [y]; st.param.b64 [a], %rd1; call.uni store, (a);
    }"""
    unreadable = Image("ptx", None, (0, 0), "not a blob", packed=True)
    read, body = [], Functions.body
    monkeypatch.setattr(Functions, "body", lambda f, s: read.append(s) or body(f, s))
    effects = ModuleEffects([portable("ptx", text), unreadable], set(), False)
    assert effects.of("k").may_write_through(0) and read == ["k", "store"]


def test_ptx_that_was_registered_by_hand(build):
    stdlib.register("by_hand", build("effects", "--no-cubin").load().effects.PTX)
    effects = registry.pop("by_hand").build().effects
    assert list(map(effects.of("plain").may_write_through, (0, 8))) == [False, True]
    assert effects.of("ordered_reader").is_ordered


@pytest.mark.parametrize("has_variables", [False, True])
def test_machine_code_may_write_anything(has_variables):
    effects = ModuleEffects([], set(), has_variables).of("k")
    assert effects.may_write_through(0) and effects.is_ordered == has_variables
