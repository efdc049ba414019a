"""`cudagen.tune`, which finds the fastest values of a contract's `@tune` line.

`api` runs these steps:

1. `../origin.py` finds the module's sources, and `inputs` copies the call's arguments.
2. `candidates` lists the combinations of values, and builds each as a module.
3. `race` checks and times them through `bench`, which talks to a `worker` process. A
   fault ruins a CUDA context, and only the end of a process stops a hung kernel.
4. `../origin.py` records the winner and rebuilds the module; `report` shows the
   results.

`inputs`, `memory` and `comparison` know nothing of tuning, and import only the runtime.
The rest also imports the generator and the other tools.
"""
