"""Runs a copy of a call on a GPU, in another process, where it can do no harm.

A fault ruins a CUDA context, and only the end of a process stops a hung kernel. `tune`
and `verify` share this folder, which imports the runtime, the harness and `system`.

1. `copier.py` turns a call into the plain data of `calls.py`, and `code.py` does the
   same for its kernel.
2. `process.py` starts the other process, where `worker.py` answers it.
3. `stage.py` uploads the call's arrays there, each between two *fences* (guard zones).
   Outputs start as *poison*, a known byte pattern. `memory.py` has both.
4. `probing.py` runs a call with different bytes around its arrays, to expose faults.

What the worker imports needs no NumPy, so that it starts quickly.
"""
