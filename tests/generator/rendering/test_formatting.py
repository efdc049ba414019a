"""What is laid out without black must be as black would have it."""

import random

import black
from support.trees import PATHS, kernel

from cudagen.generator.rendering import literals
from cudagen.generator.rendering.formatting import render
from cudagen.generator.rendering.imports import Imports
from cudagen.generator.rendering.layout import laid_out

HINTS = (
    *["Int", "Pointer[float32]", "P | Bytes", "ConstPointer[float16 | float32]"] * 9,
    *("Items[Items[Int]]", "Float = 1e-05", "Int = -1", "Pointer[void] = None"),
    *("Float = 1e+16", "Float = 1e999 * 0", "Float = _module.computed", "Bool = True"),
)
RESULTS = "None", "None", "AnyArray", "tuple[AnyArray, AnyArray]"
PROSE = *["word", " ", "x" * 20, "\n"] * 6, "\n  ", '"', "'", "\t", "\\", "é", "#"


def random_module(random):
    def some(make, most):
        return [make() for _ in range(random.randint(0, most))]

    def name():
        return "n" * random.choice([1, 3, 9, 9, 20, random.randint(1, 90)])

    def names():
        return [name(), *some(name, 1)]

    def doc():
        text = "".join(some(lambda: random.choice(PROSE), 7)).strip()
        return text and literals.docstring(text)

    def parameters():
        each = some(lambda: f"{name()}: {random.choice(HINTS)}", 4)
        return ", ".join([*each[:1], *["*"] * (len(each) == 3), *each[1:]])

    def stub():
        return {
            "names": names(),
            "declare": "kernel",
            "key": repr(random.choice(["k", "ns::k", "k<1, 'a'>"])),
            "doc": doc(),
            "parameter_lists": [parameters(), *some(parameters, 1)],
            "signatures": some(
                lambda: f"({parameters()}) -> {random.choice(RESULTS)}", 2
            ),
            **dict.fromkeys(["function", "stub", "overload", "object"], "own"),
            "unwritten": "NotImplementedError",
        }

    def class_():
        lines = some(lambda: f"{name()}: {random.choice(HINTS)}", 2)
        is_enum = random.random() < 0.5
        return {"names": names(), "doc": doc(), "lines": lines} | {
            "base": "Base",
            "is_enum": is_enum,
        }

    def constant():
        value = random.choice([1, -2, 0.5, 1e30, 1e-9, float("nan"), True, "a", "'"])
        return {"names": names(), "type": "Final", "value": literals.constant(value)}

    use = Imports((), None, 0)
    for each in "annotations", "declare_module", *some(name, 5):
        use(each)
    return render(
        "cuda.py.jinja",
        imports=use.statements(),
        sources="a.cu",
        name="'a'",
        format=1,
        module="_module",
        constants=some(constant, 1),
        classes=some(class_, 1),
        variables=some(lambda: {"names": names(), "type": "V[Int]", "key": "'v'"}, 1),
        kernels=some(stub, 2),
        functions=repr(tuple(some(name, 4))),
        description=literals.multiline('{"a": "\\""}\n'),
        description_name="_DESCRIPTION",
        ptx_name=random.choice(["PTX", "_PACKED_PTX"]),
        ptx=literals.multiline('\t.file "é" \n'),
        blobs={"_CUBIN_80": literals.blob(b"")},
        images=["cubin('80', _CUBIN_80, toolkit='13.0')"],
        **{each: each for each in ("declare_module", "globals", "str", "tuple")},
    )


def test_random_modules(rounds=600):
    texts = [random_module(random.Random(seed)) for seed in range(rounds)]
    sure = {text: ours for text in texts if (ours := laid_out(text))}
    assert rounds / 5 < len(sure) < rounds
    for text, ours in sure.items():
        assert ours == black.format_str(text, mode=black.Mode())


def test_a_plain_module_needs_no_black(tree):
    program = "import sys; from cudagen.cli.commands import run; run(sys.argv[1:]); print('black' in sys.modules)"
    tree.write({"a.cu": "/// Sets it.\n" + kernel("k")})
    assert tree.python("-c", program, *PATHS).text.endswith("wrote 3 files\nFalse\n")
