"""CUDA C++ as a source language. Start reading at `frontend.py`.

Each source is compiled twice for each target. The *release* compile gives the code that
ships. The *signature* compile adds debug information, from which the types of the
parameters are read, so that no C++ has to be parsed here.

- Entry points: `language`, `frontend`.
- The toolchain: `installations`, `toolkit`, `hosts`, `flags`, `shell`.
- Compiling: `reuse`, `compilation`, `unit`, `nvcc`, `prelude`, `nvrtc`, `parts`,
  `ptx`, `assembly`, `diagnostics` and the two worker scripts.
- Reading the result: `reflection`, `signatures`, `dwarf`, `types`, `library_types`,
  `syntax`, `lexer`.
- Contracts: `contracts`, `sources`, `comments`, `finder`, `questions`.

This folder imports `output` and the layers below it.
"""
