from functools import partial

import pytest
from support.fake_arrays import Tensor
from support.fake_driver import Status

import cudagen
from cudagen import stdlib
from cudagen.runtime.backends.cuda.timing import Timings, timed
from cudagen.runtime.config import Config


def test_each_launch_is_timed_while_the_profile_is_on(typed, cuda, libraries):
    y = Tensor("int32")
    launch = typed.tail[2, 1]
    launch(y, 0)
    with cudagen.profile() as outer:
        launch(y, 0)
        launch(y, 0)
        with cudagen.profile() as inner:
            typed.tail[5, 1](y, 0)
        typed.saxpy[1, 1](0, 0, None, None)
    launch(y, 0)
    assert ("synchronize",) not in cuda.calls
    tail = outer["typed.tail"]
    assert (tail.count, tail.total, tail.mean, tail.worst) == pytest.approx(
        (3, 9e-3, 3e-3, 5e-3)
    )
    assert list(inner) == ["typed.tail"]
    assert str(outer).splitlines() == [
        "kernel           count   total ms    mean us   worst us",
        "typed.tail           3       9.00    3000.00    5000.00",
        "typed.saxpy          1       1.00    1000.00    1000.00",
    ]


def test_a_long_run_holds_few_events(kinds, cuda):
    with cudagen.profile() as timings:
        for _ in range(5000):
            kinds.bounded[1, 1]()
    assert cuda.events <= 512
    assert timings["kinds.bounded"].count == 5000


def test_captured_and_failed_launches_are_not_counted(kinds, cuda):
    cuda.capturing.add(5)
    with cudagen.profile() as timings:
        kinds.bounded.configure(1, 1, stream=5)()
        assert (cuda.events, len(cuda.launches)) == (0, 1)
        cuda.failures["cuLaunchKernel"] = Status.CUDA_ERROR_UNKNOWN
        with pytest.raises(cudagen.CudaError):
            kinds.bounded[1, 1]()
    assert dict(timings) == {}


def test_a_module_that_was_registered_again_is_still_timed(typed, cuda, libraries):
    stdlib.register("again", typed.PTX)
    launch = stdlib.kernel("again.tail")[1, 1]
    launch(Tensor("int32"), 0)
    stdlib.register("again", typed.PTX)
    with cudagen.profile() as timings:
        launch(Tensor("int32"), 0)
    assert timings["again.tail"].count == 1


def test_a_timer_times_one_launch_alone(typed, cuda, libraries):
    totals, args = {}, (Tensor("int32"), 0)
    config = Config((2, 1, 1), (1, 1, 1))
    for timer in None, partial(timed, (totals,)), None:
        typed.tail._slow_launch(config, args, {}, timer)
    assert Timings(totals)["typed.tail"].count == 1
    assert len(cuda.launches) == 3
