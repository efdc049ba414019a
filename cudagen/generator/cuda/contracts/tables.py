"""Which kernel each key of the setting `contracts` names."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ....runtime.errors import suggest
from ....runtime.schema.instance_names import canonical
from ...contracts.mistakes import Line, Mistakes
from ...contracts.places import placed
from ...model.module import Kernel
from ...project.recipes import MAY_BE_ABSENT, Recipe
from ..toolchain.symbols import unqualified

Written = dict[int, tuple[Line, ...]]  # by the kernel's index


def contracts_from_tables(
    recipe: Recipe,
    kernels: Sequence[Kernel],
    defined: Sequence[Collection[int]],
    code: Sequence[str],
    mistakes: Mistakes,
) -> Written:
    """Return the contract of each kernel that a table names.

    `defined` has the indices of each source's kernels, and `code` all that it read. A
    source's table is for its own kernels. A key that names none of them is for those of
    the other sources, as when a file declares a kernel that it is linked with.
    """
    named = _by_name(kernels)
    tables = [each.contracts for each in recipe.per_source]
    if len(tables) == 1:
        tables = [recipe.settings.contracts]
    # The linker adds `$2` to a symbol that several sources define.
    repeated = {kernel.symbol.rpartition("$")[0] for kernel in kernels}
    own: Written = {}
    borrowed: Written = {}
    for table, indices, text in zip(tables, defined, code, strict=True):
        # An instance's own name beats its family's.
        for key in sorted(table, key=lambda key: "<" in key):
            name = key.removeprefix(MAY_BE_ABSENT)
            heading, *lines = placed(recipe.settings_file, name, table[key])
            found = named.get(canonical(name), [])
            here = [index for index in found if index in indices]
            if any(kernels[index].symbol in repeated for index in found):
                mistakes.add(
                    heading,
                    f"NVRTC gives the static kernels called {name} one symbol, so this "
                    "contract could be either's. Put them in unnamed namespaces",
                )
            own |= dict.fromkeys(here, tuple(lines))
            # The kernel may be for another target.
            head = rf"__global__[^;{{}}]*\b{re.escape(name)}\s*\("
            if here:  # Another source may hold more instances of the same template.
                places = {kernels[index].position for index in here}
                twins = [index for index in found if kernels[index].position in places]
                borrowed |= dict.fromkeys(twins, tuple(lines))
            elif name == key and not re.search(head + r"[^;{}]*\{", text):
                borrowed |= dict.fromkeys(found, tuple(lines))
                if not (found or any(re.search(head, each) for each in code)):
                    nearest = suggest(name, (kernel.family for kernel in kernels))
                    mistakes.add(
                        heading,
                        "this contract is attached to no kernel, as none is called "
                        f"{name}{nearest or '. Remove it'}",
                    )
    return borrowed | own


def _by_name(kernels: Sequence[Kernel]) -> Mapping[str, list[int]]:
    indices = defaultdict(list)
    for index, kernel in enumerate(kernels):
        names = kernel.family, kernel.name, *kernel.aliases
        for name in {kernel.symbol, *names, *map(unqualified, names)}:
            indices[canonical(name)].append(index)
    return indices
