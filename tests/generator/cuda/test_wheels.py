"""What is said of a toolkit of wheels, from their metadata alone."""

import shlex
import sys

import pytest

from cudagen.generator.cuda import installations as wheels

PARTS = "cuda_runtime", "cuda_nvcc", "nvvm", "cuda_crt", "cuda_nvrtc", "nvjitlink"


def install(site, versions, suffix=""):
    for part, version in versions.items():
        folder = site / f"nvidia_{part}{suffix}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Version: {version}\n")
    return site / ("nvidia" if suffix else "nvidia/cu13")


def command_in(message):
    words = shlex.split(message.partition("Run: ")[2])
    assert words[:4] == [sys.executable, "-m", "pip", "install"]
    return words[4:]


@pytest.mark.parametrize(
    ("odd", "pins"),
    [
        ({"cuda_nvcc": "13.2.5"}, None),
        ({"nvjitlink": "13.5.79"}, None),
        ({"nvjitlink": "13.0.88"}, ["nvidia-nvjitlink==13.2.*"]),
        (
            {"nvvm": "13.5.37", "cuda_crt": "13.10.1.post1"},
            ["nvidia-nvvm==13.2.*", "nvidia-cuda-crt==13.2.*"],
        ),
    ],
)
def test_parts_are_brought_to_the_release_of_the_runtime(tmp_path, odd, pins):
    root = install(tmp_path, dict.fromkeys(PARTS, "13.2.86") | odd)
    message = wheels.mismatch(root)
    assert (message and command_in(message)) == pins


def test_a_newer_linker_is_named_once_it_is_suspect(tmp_path):
    root = install(tmp_path, dict.fromkeys(PARTS, "13.2.86") | {"nvjitlink": "13.5.7"})
    message = wheels.mismatch(root, linker_may_lead=False)
    assert command_in(message) == ["nvidia-nvjitlink==13.2.*"]


def test_the_parts_of_cuda_12(tmp_path):
    root = install(tmp_path, {"cuda_runtime": "12.8.9", "cuda_nvcc": "12.9.8"}, "_cu12")
    message = wheels.mismatch(root)
    assert "runtime-cu12 is 12.8, beside nvidia-cuda-nvcc-cu12 12.9" in message
    assert command_in(message) == ["nvidia-cuda-nvcc-cu12==12.8.*"]


def test_only_a_toolkit_of_wheels_is_completed_with_a_wheel(tmp_path):
    root = install(tmp_path, dict.fromkeys(PARTS, "13.2.86"))
    message = wheels.package_with("curand_kernel.h", root, (13, 2))
    assert command_in(message) == ["cuda-toolkit[curand]==13.2.*"]
    assert wheels.package_with("curand_kernel.h", tmp_path, (13, 2)) is None
    assert wheels.package_with("mine.h", root, (13, 2)) is None
    assert "[cccl]" in wheels.package_with("cub/later.cuh", root, (13, 2))
    (root / "include/cccl/cub").mkdir(parents=True)
    assert wheels.package_with("cub/later.cuh", root, (13, 2)) is None
