"""Which device and stream a launch goes to."""

from collections.abc import Sequence
from typing import Any

from . import device as devices
from .arrays.array import DEFAULT_STREAM, Array
from .arrays.readers import readers
from .config import Config
from .errors import Refusal
from .signature import Signature


def common_device(
    signature: Signature, args: tuple[Any, ...], arrays: Sequence[Array]
) -> int | None:
    """The device of all arrays that name one. Needs no driver."""
    first = None
    for array in arrays:
        if array.device is None:
            continue
        if first is None:
            first = array
        elif array.device != first.device:
            raise ValueError(
                f"{signature.label}: {signature.param_holding(args, first)} is on "
                f"device {first.device} but {signature.param_holding(args, array)} is "
                f"on device {array.device}; copy them to one device"
            )
    return first.device if first else None


def device_for(
    signature: Signature, args: tuple[Any, ...], arrays: Sequence[Array], config: Config
) -> int:
    for array in arrays:
        if array.device is None and array.address:
            array.device = devices.ordinal_of_address(array.address)
            if array.device is None:
                raise TypeError(
                    f"{signature.label}: {signature.param_holding(args, array)} got "
                    "memory that CUDA does not know; pass an array that is on the GPU"
                )
    ordinal = common_device(signature, args, arrays)
    return device_without_arrays(config) if ordinal is None else ordinal


def refuse_other_device(label: str, config: Config, ordinal: int) -> None:
    if config.device not in (None, ordinal):
        raise ValueError(
            f"{label}: configured for device {config.device} but the arrays are on "
            f"device {ordinal}; leave out device=, or move them"
        )


def device_without_arrays(config: Config) -> int:
    if config.device is not None:
        return config.device
    if config.stream is not None:
        return devices.ordinal_of_stream(config.stream)
    return devices.current_ordinal()


def device_before_checking(values: Sequence[Any], config: Config) -> int:
    """The device of a call whose signature depends on the device."""
    for value in values:
        arrays: list[Array | None] = []
        try:
            if struct := getattr(value, "__cudagen_type__", None):
                struct.convert(value, arrays)
            else:
                arrays.append(readers[type(value)](value))
        except Refusal:  # The check that follows will name it.
            continue
        for array in filter(None, arrays):
            ordinal = array.device
            if ordinal is None:
                ordinal = devices.ordinal_of_address(array.address)
            if ordinal is not None:
                return ordinal
    return device_without_arrays(config)


def streams_of(arrays: Sequence[Array], device: int) -> list[int]:
    """The arrays' streams. The first, a library's current one if any, is to be used."""
    current, fixed = [], []
    asked = None
    for array in arrays:
        stream = array.stream
        if stream is asked or stream is None:
            continue
        if isinstance(stream, int):
            fixed.append(stream or DEFAULT_STREAM)
        else:
            asked = stream
            current.append(stream(device))
    if len(current) == 1 and not fixed:
        return current
    return list(dict.fromkeys(current + fixed)) or [DEFAULT_STREAM]
