"""The names of a contract's tags. A source that has none needs no contracts read."""

import re

# The most values of each line of a launch.
LAUNCH = {"threads": 3, "grid": 3, "block": 3, "cluster": 3, "shared": 1}
GIVEN_ONCE = "call", *LAUNCH, "backward"
TAGS = *GIVEN_ONCE, "let", "require", "scratch", "tune", "inplace"

# Finds a tag anywhere in a text, or a slip of `@call`.
ANY_TAG = re.compile(rf"@(?:{'|'.join(TAGS)})\b|[@\\] ?(?i:call)\b")
