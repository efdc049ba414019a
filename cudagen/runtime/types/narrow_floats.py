"""Half, bfloat16 and fp8, rounded once from a double, to nearest and ties to even."""

import math


class NarrowFloat:
    def __init__(self, exponent_bits: int, fraction_bits: int, infinite: bool) -> None:
        self.bits = 1 + exponent_bits + fraction_bits
        self._fraction_bits = fraction_bits
        self._least_exponent = 2 - (1 << exponent_bits - 1)
        self._sign = 1 << self.bits - 1
        self._nan = self._sign - 1
        # Without infinities, only the all-ones pattern is reserved.
        self._infinity = self._sign - (1 << fraction_bits) if infinite else None
        self._first_reserved = self._infinity or self._nan
        self.largest = self.decode(self._first_reserved - 1)

    def encode(self, number: float) -> int:
        if math.isnan(number):
            return self._nan
        sign = self._sign if math.copysign(1, number) < 0 else 0
        if math.isinf(number):
            if self._infinity is None:
                raise OverflowError
            return sign | self._infinity
        if number == 0:
            return sign
        exponent = max(math.frexp(number)[1] - 1, self._least_exponent)
        steps = round(math.ldexp(abs(number), self._fraction_bits - exponent))
        # `steps` has the hidden bit, which carries into the exponent.
        pattern = (exponent - self._least_exponent << self._fraction_bits) + steps
        if pattern >= self._first_reserved:
            raise OverflowError
        return sign | pattern

    def decode(self, bits: int) -> float:
        sign, pattern = -1.0 if bits & self._sign else 1.0, bits & self._nan
        if pattern >= self._first_reserved:
            return sign * math.inf if pattern == self._infinity else math.nan
        scale = max((pattern >> self._fraction_bits) - 1, 0)
        steps = pattern - (scale << self._fraction_bits)
        exponent = scale + self._least_exponent - self._fraction_bits
        return sign * math.ldexp(steps, exponent)


NARROW_FLOATS = {
    "float16": NarrowFloat(5, 10, infinite=True),
    "bfloat16": NarrowFloat(8, 7, infinite=True),
    "float8_e5m2": NarrowFloat(5, 2, infinite=True),
    "float8_e4m3fn": NarrowFloat(4, 3, infinite=False),
}
