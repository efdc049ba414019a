import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.checks import images_of
from support.fake_arrays import Interface, Tensor
from support.trees import kernel

import cudagen
from cudagen.runtime.schema.targets import Target, driver_for_ptx, ptx_version_of

ONE = {"a.cu": kernel("k")}
WIDE = "75,80,90a,100f"


def loaded_by(module, cuda):
    ((_, data),) = cuda.loads
    (image,) = [each for each in images_of(module) if each.data() + b"\0" == data]
    return f"{image.kind} {image.target}"


@pytest.mark.parametrize(
    ("arch", "flags", "gpu", "driver", "expected"),
    [
        (WIDE, (), 75, (13, 0), "cubin 75"),
        (WIDE, (), 80, (13, 0), "cubin 80"),
        (WIDE, (), 86, (13, 5), "cubin 80"),
        (WIDE, (), 89, (13, 1), "cubin 80"),
        (WIDE, (), 90, (13, 0), "cubin 90a"),
        (WIDE, (), 100, (13, 0), "cubin 100f"),
        (WIDE, (), 103, (13, 0), "cubin 100f"),
        (WIDE, (), 110, (13, 0), "ptx 80"),
        (WIDE, (), 120, (13, 0), "ptx 80"),
        (WIDE, (), 121, (13, 2), "ptx 80"),
        (WIDE, ("--min-driver", "12.0"), 75, (12, 0), "ptx 75"),
        (WIDE, ("--min-driver", "12.0"), 89, (12, 4), "ptx 80"),
        (WIDE, ("--min-driver", "12.0"), 90, (12, 9), "ptx 80"),
        (WIDE, ("--min-driver", "12.0"), 90, (13, 0), "cubin 90a"),
        (WIDE, ("--no-cubin",), 90, (13, 0), "ptx 90a"),
        (WIDE, ("--no-cubin",), 103, (13, 0), "ptx 100f"),
        (WIDE, ("--no-cubin",), 120, (13, 0), "ptx 80"),
    ],
)
def test_the_best_image_is_loaded(
    build, install_driver, arch, flags, gpu, driver, expected
):
    cuda = install_driver([gpu], driver)
    module = build(ONE, *flags, arch=arch).load().a
    module.k[1, 1](None)
    assert loaded_by(module, cuda) == expected
    assert cuda.launches[0].image.startswith(b"\x7fELF") == expected.startswith("cubin")


@pytest.mark.parametrize(
    ("arch", "gpu", "driver", "cure"),
    [
        ("100", 90, (13, 0), "regenerate with 90 among the targets (--arch 90)"),
        ("90a", 100, (13, 0), "--arch 100"),
        ("90a", 89, (13, 0), "--arch 89"),
        (WIDE, 75, (12, 0), "upgrade to a driver for CUDA 13.0 or later"),
        (WIDE, 86, (12, 4), "regenerate with --min-driver 12.4"),
        (WIDE, 121, (12, 9), "--arch 121 and a CUDA 12 toolkit"),
    ],
)
def test_when_nothing_fits(build, install_driver, arch, gpu, driver, cure):
    cuda = install_driver([gpu], driver)
    with pytest.raises(cudagen.CudaError) as failure:
        build(ONE, arch=arch).load().a.k[1, 1](None)
    assert str(failure.value).startswith(
        f"a.k cannot run on device 0 (Fake GPU, compute capability {gpu / 10}) with a "
        f"driver for CUDA {driver[0]}.{driver[1]}: none of its code fits. The module "
        f"holds a cubin for {Target.parse(arch.split(',')[0]).capability} (driver 13.0"
    )
    assert cure in str(failure.value)
    assert cuda.loads == []


def test_kernels_that_only_some_targets_have(build, install_driver):
    cuda = install_driver([75, 89, 90])
    package = build("targets").load()
    guarded = package.guarded
    on = [Interface("int32", device=ordinal) for ordinal in range(3)]
    guarded.everywhere[1, 1](on[0])
    guarded.everywhere[1, 1](on[1])
    guarded.ampere_only[1, 1](on[1])
    assert [b"sm_89" in each.image for each in cuda.launches] == [False, True, True]
    assert guarded.FUNCTIONS == ("everywhere",)
    with pytest.raises(cudagen.CudaError, match=r"7\.5\).*built only for 8\.9"):
        guarded.ampere_only[1, 1](on[0])
    package.hopper.fence[1, 1](on[2])
    with pytest.raises(cudagen.CudaError, match=r"holds a cubin for 9\.0a"):
        package.hopper.fence[1, 1](on[1])
    assert ".target sm_80" in package.async_copy.PTX


def test_a_call_is_checked_against_the_image_that_runs_it(
    build, install_driver, libraries
):
    source = """
    #if __CUDA_ARCH__ >= 800
    typedef double real;
    #else
    typedef float real;
    #endif
    extern "C" __global__ void k(real* y, real v) {}
    template <class T> __global__ void f(T*) {}
    template __global__ void f<int>(int*);
    template __global__ void f<real>(real*);
    """
    cuda = install_driver([75, 80])
    module = build({"a.cu": source}, arch="75,80").load().a
    for _ in range(2):
        module.k[1, 1](Tensor("float32", device=0), 1)
        module.k[1, 1](Tensor("float64", device=1), 1)
    assert [len(launched.data) for launched in cuda.launches] == [12, 16] * 2
    assert len(module.k.pack(None, 1)) == 12
    with pytest.raises(TypeError, match="float32 array; convert it to float64"):
        module.k[1, 1](Tensor("float32", device=1), 1)
    with pytest.raises(cudagen.CudaError, match=r"f<double> .* built only for 8\.0"):
        module.f[1, 1](Tensor("float64", device=0))


@given(st.integers(50, 129), st.sampled_from(["", "a", "f"]))
def test_every_spelling_of_a_target(number, suffix):
    target = Target(number, suffix)
    spellings = str(target), target.capability, f"sm_{target}", f"compute_{target}"
    assert set(map(Target.parse, spellings)) == {target}


@pytest.mark.parametrize(
    ("driver", "ptx"),
    [
        ((12, 0), (8, 0)),
        ((12, 5), (8, 5)),
        ((12, 8), (8, 7)),
        ((12, 9), (8, 8)),
        ((13, 1), (9, 1)),
    ],
)
def test_ptx_versions_of_drivers(driver, ptx):
    assert (ptx_version_of(driver), driver_for_ptx(ptx)) == (ptx, driver)
