"""Finds out when llvmpipe has cut a shader's loops short.

llvmpipe gives all the loops of a thread one budget of 65,535 turns. Once that is spent,
each loop ends after its next turn, and nothing is reported. So on such a device:

1. An entry that has a loop gets one more at its end, which should make two turns.
2. If that loop makes fewer, the budget was spent, and the thread sets a flag.
3. The dispatch waits for the flag, and raises if it is set.
"""

from collections.abc import Container
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from .arrays import upload
from .libraries import np
from .probes import declare_words, probe
from .source import Source

_BUDGET = 65_535
# The count of turns is read twice, or a compiler would know that the loop makes them.
_CHECK = """
fn cudagen_check_loops() {
  let wanted = cudagen_words[0];
  var turns = 0u;
  loop { turns++; if turns >= wanted { break; } }
  if turns != cudagen_words[1] { cudagen_words[2] = 1u; }
}
"""
_CALL = "cudagen_check_loops();"
# llvmpipe also runs the spare lanes of a vector, whose loads within a branch give zero.
# They could spin until the budget is spent, so the inner branch leaves them out.
_WRAPPER = "if cudagen_words[0] != 0u {{ if cudagen_words[1] != 0u {{ {} }} }} " + _CALL
_FLAG_OFFSET = 8

_cuts_loops = WeakKeyDictionary[Any, bool]()


def is_llvmpipe(device: Any) -> bool:
    return "llvmpipe" in device.adapter.info["device"]


def cuts_loops(device: Any) -> bool:
    """Try whether a device has the budget, which depends on its release of Mesa."""
    if device not in _cuts_loops:
        turns = 2 * _BUDGET
        _cuts_loops[device] = bool(probe(device, _CHECK, _CALL, [turns, turns, 0])[2])
    return _cuts_loops[device]


class LoopGuard:
    """The check of one entry on one device. Its flag has a binding in group 0."""

    def __init__(self, device: Any, taken: Container[int]) -> None:
        self._queue = device.queue
        self.binding = next(each for each in count() if each not in taken)
        self.buffer = upload(device, np.array([2, 2, 0], "uint32"))

    def added_to(self, text: str, entry: str) -> str:
        """Return a shader's text with the check at the end of an entry."""
        checked = Source(text).with_wrapper(entry, _WRAPPER.format)
        return checked + declare_words(self.binding) + _CHECK

    def reset(self, encoder: Any) -> None:
        """Clear the flag before a dispatch."""
        encoder.clear_buffer(self.buffer, _FLAG_OFFSET, 4)

    def enforce(self, title: str) -> None:
        """Wait for the dispatch, and raise if a thread spent its budget."""
        if any(self._queue.read_buffer(self.buffer, _FLAG_OFFSET, 4)):
            raise RuntimeError(
                f"{title}: a thread's loops reached {_BUDGET:,} turns in all, where "
                "llvmpipe ends them, so the results are not valid. Spread the work "
                "over more threads or dispatches, or run it on a GPU"
            )
