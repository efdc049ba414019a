"""`cudagen.compile`, which makes a module while a program runs.

1. `request` parses the source and the keywords into a `Request`.
2. `artifact` finds the request's build in the cache, or has the generator compile it.
3. `module` keeps one module for each build, and `namespace` fills it with the objects
   that generated code would have declared. No Python text is written or run.
4. `instances` builds a template instance that `family.of(...)` asks for later.
5. `pickles` turns a request and its artifact into plain data, and back.

It imports the generator and the runtime, and nothing else of `tools`.
"""
