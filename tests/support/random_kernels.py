"""Seeded kernels with divergent branches and loops, barriers, shuffles and calls.

Each has one right result, as it uses only integers and has no race. `mask` always names
the lanes of the warp that are at a statement.
"""

import hashlib
import random

import numpy as np

# ptxas 13.0 changes the results of two of them when it optimises. At -O0, a GPU gives
# what the emulator does.
SEEDS = [seed for seed in range(40) if seed not in (15, 19)]
BLOCKS = 3

PRELUDE = """
typedef unsigned u;
__device__ __noinline__ u mix(u a, u b) { while (a & 3) a = a >> 1, b = b * 5 + a; return b; }
__device__ __noinline__ u down(u n, u a) { return n ? down(n - 1, a * 3 + n) ^ a >> n : a; }
__device__ __noinline__ u across(u mask, u a) { return a + __popc(__ballot_sync(mask, a & 4)); }
"""


class _Writer:
    def __init__(self, seed):
        self._random, self._names = random.Random(seed), 0
        self.threads = self.pick([32, 64, 96, 128, 256])

    def pick(self, options):
        return options[int(self._random.random() * len(options))]

    def name(self, stem):
        self._names += 1
        return f"{stem}{self._names}"

    def value(self, depth=2):
        if not depth:
            return self.pick(
                ["a", "b", "c", "a", "b", "t", f"{self.pick(range(1, 99))}u"]
            )
        x, y = self.value(depth - 1), self.value(depth - 1)
        return self.pick(
            [
                *(f"({x} {sign} {y})" for sign in "+-*^|+^"),
                f"({x} >> ({y} & 7))",
                f"({x} / ({y} % 9 + 1))",
                f"__umulhi({x} * 2654435761u, {y})",
                f"({x} < {y} ? b : c)",
                f"own[{x} & 3]",
            ]
        )

    def test(self):
        return self.pick(
            [f"{self.value(1)} % 3 == 0", f"({self.value(1)} & 2)", "t < 40", "a < b"]
        )

    def block(self, depth, mask):
        """A `mask` of None means that the whole block of threads is here."""
        return "\n".join(
            self.statement(depth, mask) for _ in range(self.pick([2, 3, 4]))
        )

    def statement(self, depth, mask):
        kinds = [self.assignment, self.assignment, self.collective]
        if depth:
            kinds += self.branch, self.loop, self.switch, self.branch
        if mask is None:
            kinds += [self.exchange, self.exchange] + [self.even_loop] * bool(depth)
        return self.pick(kinds)(depth, mask)

    def assignment(self, depth, mask):
        target, x = self.pick("abc"), self.value()
        return self.pick(
            [
                f"{target} += {x};",
                f"{target} = {target} * 33 ^ {x};",
                f"own[{self.value(1)} & 3] += {x};",
                f"{target} += mix({x} | 256, {self.value(1)});",
                f"{target} ^= down({x} & 3, {self.value(1)});",
                f"atomicAdd(&sums[{self.value(1)} & 7], {x});",
            ]
        )

    def collective(self, depth, mask):
        target, x, mask = self.pick("abc"), self.value(1), mask or "~0u"
        source = f"__fns({mask}, 0, {self.value(1)} % __popc({mask}) + 1)"
        return self.pick(
            [
                f"{target} += __shfl_sync({mask}, {x}, {source});",
                f"{target} ^= __shfl_sync({mask}, {x}, __ffs({mask}) - 1);",
                f"{target} += __ballot_sync({mask}, {self.test()});",
                f"{target} += __match_any_sync({mask}, {x} & 3);",
                f"{target} += across({mask}, {x});",
            ]
        )

    def branch(self, depth, mask):
        holds, yes, outer = self.name("holds"), self.name("mask"), mask or "~0u"
        return f"""{{ bool {holds} = {self.test()}; u {yes} = __ballot_sync({outer}, {holds});
            if ({holds}) {{ {self.block(depth - 1, yes)} }}
            else {{ {self.block(depth - 1, f"({outer} & ~{yes})")} }} }}"""

    def loop(self, depth, mask):
        turn, own, goes_on = self.name("turn"), self.name("mask"), self.name("more")
        return f"""for (u {turn} = {self.value(1)} & 3, {own} = {mask or "~0u"};; {turn}--) {{
            bool {goes_on} = {turn} && ({self.value(1)} & 7);
            {own} = __ballot_sync({own}, {goes_on});
            if (!{goes_on}) break;
            {self.block(depth - 1, own)} }}"""

    def switch(self, depth, mask):
        which, own = self.name("which"), self.name("mask")
        cases = " ".join(f"case {n}: {self.statement(0, own)} break;" for n in range(5))
        return f"""{{ u {which} = {self.value(1)} % 6, {own} = __match_any_sync({mask or "~0u"}, {which});
            switch ({which}) {{ {cases} }} }}"""

    def exchange(self, depth, mask):
        return f"""tile[t] = {self.value(1)}; __syncthreads();
            {self.pick("abc")} += tile[{self.value(1)} % {self.threads}];
            c += __syncthreads_count({self.test()});"""

    def even_loop(self, depth, mask):
        turn = self.name("turn")
        return f"for (u {turn} = 0; {turn} <= blockIdx.x; {turn}++) {{ {self.block(depth - 1, None)} }}"


def kernel(seed):
    writer = _Writer(seed)
    return f"""
/// @call x[n] -> y[{BLOCKS}, {writer.threads}]
/// @grid {BLOCKS}
/// @block {writer.threads}
__global__ void k{seed}(const u* x, u* y) {{
  __shared__ u tile[{writer.threads}], sums[8];
  u t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  u a = x[i], b = x[i + 1], c = x[i + 2] >> 20, own[4] = {{a, b, c, t}};
  tile[t] = 0;
  if (t < 8) sums[t] = 0;
  __syncthreads();
  {writer.block(3, None)}
  {writer.block(2, None)}
  __syncthreads();
  y[i] = a * 31 + b * 7 + c + own[a & 3] + sums[t & 7] + tile[0];
}}"""


def source(seeds=SEEDS):
    return PRELUDE + "".join(map(kernel, seeds))


def inputs(seed):
    data = hashlib.shake_128(bytes([seed])).digest(4 * (256 * BLOCKS + 2))
    return np.frombuffer(data, np.uint32).copy()


def digest(outputs):
    return hashlib.sha256(outputs.tobytes()).hexdigest()[:12]
