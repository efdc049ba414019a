"""`cudagen.tune`, which finds the fastest values of a contract's `@tune` line.

`tuning.py` takes these steps:

1. `../origin.py` finds the module's sources, and the sandbox copies the call.
2. `candidates.py` lists the combinations of values, and builds each as a module.
3. `race.py` checks and times them through `bench.py`, which talks to `worker.py` in
   the sandbox's process. There, `comparison.py` compares results on the GPU.
4. `vetting.py` checks the leader on the calls that `neighbours.py` picks. If the leader
   fails one, `requirements.py` finds the `@require` that it lacks, and the race is run
   again without that candidate.
5. `../origin.py` records the winner and rebuilds the module, and `report.py` shows the
   results.

It imports the runtime, the generator and the other tools.
"""
