"""Calls of functions under torch and JAX: gradients, tracing and compiling.

This folder imports `dispatch` and the layers below it. Its own files hold what the two
frameworks share, and are best read in this order:

- `routing` decides whether a framework must see a call.
- `arguments` flattens a call's arguments, so that the framework finds every array.
- `specialization` works out what a call reads, writes and returns.
- `gradients` matches backward kernels to a call, and runs them.
- `batches` decides how `@batch` lets a call be sharded, or merged under vmap.

The folders `torch` and `jax` import their framework, so each is imported on first use.
"""

import re

# The prefix of our torch operators and XLA targets. A standalone package has its own
# copy of the runtime, with its own modules, and so needs a prefix of its own.
_RUNTIME = __name__.removesuffix(".frameworks").removesuffix(".runtime")
NAMESPACE = re.sub(r"\W", "_", _RUNTIME, flags=re.ASCII)
