"""torch tensors.

Their `__cuda_array_interface__` will not do: it has no stream, no bfloat16, and
raises under `requires_grad`.
"""

from typing import Any

from ..errors import Refusal, describe
from .array import DEFAULT_STREAM, TRACKED, Array, not_on_gpu


class Library:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self._dtypes = {
            dtype: str(dtype).removeprefix("torch.")
            for dtype in vars(torch).values()
            if isinstance(dtype, torch.dtype)
        }
        # What torch's own compiled code calls; the public way is 20 times slower.
        self.raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
            lambda device: torch.cuda.current_stream(device).cuda_stream
        )
        self._stream = lambda device: self.raw_stream(device) or DEFAULT_STREAM

    def read(self, tensor: Any) -> Array:
        if not tensor.is_cuda:
            place = "host" if tensor.is_cpu else tensor.device.type
            raise not_on_gpu(place, "move it with .cuda()")
        try:
            address, contiguous = tensor.data_ptr(), tensor.is_contiguous()
        except RuntimeError:
            raise _no_storage(tensor) from None
        if not address and tensor.numel():
            raise _no_storage(tensor)
        dtype = self._dtypes[tensor.dtype]
        # Only these two kinds of view can hold a sign that is not yet in memory.
        if (dtype[0] == "c" and tensor.is_conj()) or (
            not contiguous and tensor.is_neg()
        ):
            raise Refusal(
                ValueError,
                "a lazily conjugated tensor",
                "call .resolve_conj().resolve_neg() on it",
            )
        tracked = tensor.requires_grad and self.torch.is_grad_enabled()
        locked = TRACKED if tracked else None
        device = tensor.get_device()
        return Array(address, dtype, device, contiguous, locked, self._stream)


def _no_storage(tensor: Any) -> Refusal:
    got = f"{describe(tensor)} with no memory of its own"
    return Refusal(TypeError, got, "pass a dense, local tensor")
