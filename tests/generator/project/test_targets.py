import json

import pytest
from support.checks import images_of
from support.fake_driver import Status
from support.trees import Tree, compilers, kernel

from cudagen.generator.cuda.installations import find_toolkit
from cudagen.generator.project.settings import Settings
from cudagen.runtime.schema.targets import Target


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path, arch=None).write({"a.cu": kernel("k")})


def held(module):
    return [f"{image.kind} {image.target}" for image in images_of(module)]


@pytest.mark.parametrize(
    ("gpus", "targets"),
    [
        ([86, 80], ["80", "86"]),
        ([90, 89, 90], ["89", "90"]),
        ([89, 200], ["89", "{newest}"]),
        ([35, 86], ["86"]),
    ],
)
def test_the_installed_gpus(tree, install_driver, gpus, targets):
    newest = max(find_toolkit(Settings(compiler="nvrtc")).capabilities)
    targets = [each.format(newest=newest) for each in targets]
    cuda = install_driver(gpus)
    assert "(the installed GPUs: " in tree.generate("--compiler", "nvrtc").text
    assert json.loads((tree.output / "manifest.json").read_text())["targets"] == targets
    assert f".target sm_{targets[0]}\n" in tree.load().a.PTX
    assert cuda.calls == []  # No context was made.


def test_the_order_of_the_rules(tree, install_driver, toolkit):
    def choice(*flags, **variables):
        return tree.generate(*flags, **variables).text.splitlines()[0]

    install_driver([]).failures["cuInit"] = Status.CUDA_ERROR_STUB_LIBRARY
    lowest = 75 if toolkit.version >= (13, 0) else 50
    assert choice().endswith(
        f"{lowest} (no GPU was found; the lowest that the compiler supports)"
    )
    install_driver([86])
    assert choice().endswith("86 (the installed GPUs: 8.6)")
    assert choice("--check", CUDA_ARCH="80").endswith("86 (as in the existing output)")
    assert choice("--arch", "native").endswith("86 (from --arch)")
    assert choice(CUDA_ARCH="8.0").endswith("80 (from the variable CUDA_ARCH)")
    install_driver([])
    assert choice().endswith("80 (no GPU was found; as in the existing output)")
    tree.write({"pyproject.toml": "[tool.cudagen]\narch = 75"})
    assert choice(CUDA_ARCH="80").endswith("75 (from arch in the settings)")
    assert choice("--arch", "sm_86").endswith("86 (from --arch)")
    assert "it was built for 86, not 75" in tree.run("--check").text


def test_native_in_the_settings_is_not_followed_by_check(tree, install_driver):
    install_driver([86])
    tree.write({"pyproject.toml": '[tool.cudagen]\narch = "native"'}).generate()
    install_driver([90])
    assert tree.run("--check").status == 0
    tree.write({"pyproject.toml": '[tool.cudagen]\narch = ["native", "90a"]'})
    assert "built for 86, not 86, 90a" in tree.run("--check").text


@pytest.mark.parametrize(
    ("gpus", "flags", "message"),
    [
        ([], ("--arch", "native"), "none was found"),
        ([35], (), "3.5 is older than nvcc 1"),
        ([], ("--arch", "37"), "has no target 37; it has "),
        ([], ("--arch", "80a"), "75, 80, 86, 87, "),
    ],
)
def test_targets_that_cannot_be_had(tree, install_driver, gpus, flags, message):
    install_driver(gpus)
    result = tree.run(*flags)
    assert (result.status, message in result.text) == (2, True), result.text


@compilers
def test_the_targets_that_a_toolkit_lists_are_those_it_builds(tree, compiler):
    listed = find_toolkit(Settings(compiler=compiler)).targets
    assert Target(90, "a") in listed
    # The lowest, and the highest of each suffix.
    tried = {listed[0], *{each.suffix: each for each in listed}.values()}
    tree.generate("--compiler", compiler, "--arch", ",".join(map(str, tried)))
    assert {image.target for image in images_of(tree.load().a)} == tried


def test_what_each_target_adds(tree):
    tree.generate("--arch", "90a,80", "--arch", "75,86", "--compiler", "nvrtc")
    expected = ["cubin 75", "ptx 75", "cubin 80", "cubin 86", "ptx 86", "cubin 90a"]
    assert held(tree.load().a) == expected


def test_the_targets_case(build, tree):
    package = build("targets").load()
    assert held(package.async_copy) == ["cubin 80", "ptx 80", "cubin 89", "ptx 89"]
    assert held(package.hopper) == ["cubin 90a", "ptx 90a"]
    tree.copy_case("targets")
    result = tree.command("kernels/async_copy.cu", "-o", "generated")
    assert result.status == 0
    (tree.kernels / "pyproject.toml").unlink()
    result = tree.command("kernels/async_copy.cu", "-o", "generated", "--arch", "75")
    assert result.status == 1
    for expected in (
        "requires .target sm_80",
        "    cp.async.wait_all;",
        'min-arch = "80"',
    ):
        assert expected in result.text


def test_min_driver_is_verified_and_never_just_a_label(tree, toolkit):
    if toolkit.version < (12, 8):
        pytest.skip("needs a toolkit with targets and instructions that 12.2 lacks")
    tree.generate("--arch", "80", "--min-driver", "12.2")
    assert "\n.version 8.2\n" in tree.load().a.PTX
    result = tree.run("--arch", "120", "--min-driver", "12.2")
    assert (result.status, "`min-driver`" in result.text) == (1, True), result.text
    tree.write({"a.cu": kernel("k", 'asm("{.reg .b128 r; mov.b128 r, {0, 0};}");')})
    result = tree.run("--arch", "80", "--min-driver", "12.0")
    assert (result.status, "`min-driver`" in result.text) == (1, True), result.text
