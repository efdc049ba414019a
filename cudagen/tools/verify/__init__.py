"""`cudagen.verify`, which finds a kernel's faults with calls that its contract allows.

1. `subject.py` loads a private copy of the function, and lists its variants: each
   member and tuned winner, in each PTX target.
2. `search.py` generates calls for a variant with `harness/`, and shrinks a failure.
3. `running.py` emulates one call. That finds overruns, races and hangs.
4. `checks.py` then judges the results, with the help of `gradients.py`. `large.py`
   tries arrays that are too large to allocate.
5. `findings.py` turns what was found into messages.

A variant's *twins* are the other members that accept the same call, or its untuned
form. They must give the same results. `api.py` joins these steps, `on_gpu.py` runs one
given call on a GPU, and `packages.py` serves the command. The folder imports the
runtime, the emulator and the other tools.
"""
