"""The generator, which turns source files into a Python package.

It runs only on the author's machine. Start reading at `pipeline.py`, which takes a
package through these stages:

- `project` reads the settings and decides which modules there are.
- `builder` compiles the modules, several at once, through `cuda` or `wgsl`.
- `model` is what either language learns of a compiled module.
- `contracts` parses the `@call` comments and checks them against the kernels.
- `output` renders the modules, caches them and writes the package.

The generator imports the runtime, and never the reverse. A run that compiles nothing
should feel instant, so asyncio, black, jinja2 and the languages' front ends are
imported only when there is work for them.
"""
