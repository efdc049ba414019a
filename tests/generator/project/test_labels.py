from pathlib import Path

from cudagen.generator.cuda.ptx import relabel_strings
from cudagen.generator.project.labels import Labels

AT_THE_TOP = Labels(Path("/"), (), {})  # as in a container with no working folder


def test_a_root_at_the_top_does_not_own_the_systems_headers():
    assert AT_THE_TOP.label("/usr/include/stdio.h") == "/usr/include/stdio.h"
    assert AT_THE_TOP.label(f"{AT_THE_TOP.root_prefix()}a.cuh") == "a.cuh"


def test_a_root_at_the_top_leaves_a_string_its_slash():
    ptx = b".global .align 1 .b8 $str[4] = {47, 37, 100, 0};"  # "/%d"
    assert relabel_strings(ptx, AT_THE_TOP) == ptx
