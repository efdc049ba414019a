"""What the build refuses in a function of steps, and in the forms that came with them."""

import re

KERNELS = """
/// @call x[*rows, cols], bias[cols] = None, by = 1.0 -> y[*rows], lse[*rows] = None
/// @threads rows
__global__ void rows(const float* x, const float* bias, float by, float* y, float* lse) {}

/// @call y[n], x[n]
/// @threads n
__global__ void add_to(float* y, const float* x) {}

__global__ void bare() {}
"""
CALL = "@call x[m, n], v[n], w[n] = None -> y[m]"
# The lines below CALL, and what the build says of them.
OF_STEPS = {
    "@run y, _ = rwos(x)": "no kernel rwos; did you mean rows",
    "@run y = bare()": "bare is not a function",
    "@run y = rows(x)": "rows gives y, lse, but this line names 1 result",
    "@run y, _ = rows()": "rows also needs x",
    "@run y, _ = rows(x, v, 1, 2)": "passes 4 arguments",
    "@run y, _ = rows(x, bais=v)": "no parameter bais; did you mean bias",
    "@run y, _ = rows(x, x=x)": "rows gets x twice",
    "@run y, _ = rows(xx)": "xx is unknown",
    "@run y, _ = rows(n)": "`n` is a number, but rows takes an array for x",
    "@run y, _ = rows(x, by=v)": "`v` is an array, but rows takes a number for by",
    "@run y, _ = rows(x, x)": "`x` has 2 axes, but rows takes bias[cols]",
    "@run y, _ = rows(v)": "this gives y 0 axes, but @call says y[m]",
    "@run y, _ = rows(w)": "`w` may be None, but rows needs an array",
    "@run t, _ = rows(x)": "no step gives the output y",
    "@run add_to(y, v)|@run y, _ = rows(x)": "y is not known yet",
    "@run add_to(x[0], v)|@run y, _ = rows(x)": "may write the slice `x[0]`",
    "@run y, _ = rows(x, by=SMS)": "only a kernel has SMS",
    "@run y, _ = rows(x, by=x.stride(0))": "a step may get a copy",
    "@run y, _ = rows(x)|@threads n": "has no kernel for this",
    "@run y, _ = rows(x)|@scratch t[n]": "is scratch already",
    "@run y = SELF(x, v)": "a function cannot run itself",
    "@run y, _ = rows(x)|@batch mm": "no array of @call has the size mm; did you mean m",
}
OF_PARSING = {
    "@run x, _ = rows(x)": "x is an input, and a name has one value",
    "@run y, y = rows(x)": "named twice",
    "@run y = rows(x) + 1": "write it as `@run a, b = function(x, n, eps=eps)`",
    "@run y, _ = rows(by=1, x)": "each keyword once and last",
    "@run y, _ = rows(x)|@autocast half": "`@autocast float32` or `@autocast low`",
}
OF_KERNELS = {
    "@call x[n] -> y[n + 1] = x": "Give both the same shape",
    "@call x[n] = None -> y[n] = x": "is not optional",
    "@call x[n], h[n]: int8 -> y[n] = h": "both must be arrays of one dtype",
    "@call q[2, n] -> y[n]|@let x = q[2]": "q[2, n] has no slice 2",
    "@call q[*b, n] -> y[n]|@let x = q[0]": "q cannot be sliced",
    "@call x[m], n -> y[n]|@batch n": "n is an argument",
    "@call x[n] -> y[n + 1]|@batch n": "y[n + 1] cannot be split along n",
    "@call x[n, n] -> y[n]|@batch n": "x[n, n] cannot be split along n",
    "@call x[n] -> y[] = 5|@batch n": "each would add its fill",
    "@call x[n] -> y[4] = -inf|@batch n": "each would add its fill",
    "@call x[n] -> y[n]|@scratch t[n] = None": "t is always allocated",
}
OF_TWINS = {
    "@call x[n] -> y[n]|@deterministic add_to": "give it the same inputs",
    "@call x[n] -> y[n]|@deterministic SELF": "so it would run itself",
}


def comment(lines, name):
    return "".join(f"/// {each}\n" for each in lines.replace("SELF", name).split("|"))


def composite(lines, name):
    return comment(f"@function {name}|{CALL}|{lines}", name) + "\n"


def kernel(lines, name):
    head = f"__global__ void {name}(const float* x, float* y) {{}}\n"
    return comment(f"{lines}|@threads n", name) + head


def check(tree, write, mistakes, *more):
    """Build all the mistakes at once, and require each one's own error."""
    cases = [(write, *each) for each in mistakes.items()] + list(more)
    texts = [write(lines, f"f{i}") for i, (write, lines, _) in enumerate(cases)]
    status, log = tree.write({"a.cu": "".join(texts) + KERNELS}).run()
    errors, first = re.findall(r"a.cu:(\d+): error: (.*)", log), 1
    assert status
    for text, (_, lines, expected) in zip(texts, cases, strict=True):
        own = [why for line, why in errors if 0 <= int(line) - first < text.count("\n")]
        assert len(own) == 1 and expected in own[0], (lines, own)
        first += text.count("\n")


def test_mistakes_in_steps(tree):
    def with_optional(lines, name):
        return composite(lines, name).replace("-> y[m]", "-> y[m], s[m] = None")

    chosen = "@run t, s = rows(x)|@run y, _ = rows(x, s if n else None)"
    check(tree, composite, OF_STEPS, (with_optional, chosen, "s is an optional output"))


def test_mistakes_in_lines(tree):
    check(
        tree, composite, OF_PARSING, *((kernel, *each) for each in OF_KERNELS.items())
    )


def test_mistakes_in_twins(tree):
    check(tree, kernel, OF_TWINS)


def test_a_function_needs_a_name_of_its_own(tree):
    lines = f"{CALL}|@run y, _ = rows(x)"
    source = (
        comment(lines, "") + "\n" + comment(f"@function rows|{lines}", "") + KERNELS
    )
    status, log = tree.write({"a.cu": source}).run()
    assert (
        status and "needs a name" in log and "already has a kernel or function" in log
    )


def test_another_tools_function_tag_is_prose(tree):
    source = kernel("@function k|@call x[n] -> y[n]", "k") + "/** @function helper */\n"
    assert "warning" not in tree.write({"a.cu": source}).generate()
