"""Fits the approximations of src/tile/math.cpp.

python tools/fit_math.py > src/tile/coefficients.h && clang-format -i src/tile/coefficients.h
"""

import decimal
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache, reduce

decimal.getcontext().prec = 90
POINTS = 160
ROUNDS = 24
ONE = Decimal(1)
PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459")

Function = Callable[[Decimal], Decimal]


def series(first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    """The sum of the terms from `first` on, where term n is term n - 1 times ratio(n)."""
    total, term, n = first, first, 1
    while abs(term) > abs(total) * Decimal("1e-70"):
        term *= ratio(n)
        total += term
        n += 1
    return total


def sin_over_x(square: Decimal) -> Decimal:
    return series(ONE, lambda n: -square / (2 * n * (2 * n + 1)))


def cos(square: Decimal) -> Decimal:
    return series(ONE, lambda n: -square / (2 * n * (2 * n - 1)))


def twice_atanh_over_x(square: Decimal) -> Decimal:
    return series(Decimal(2), lambda n: square * (2 * n - 1) / (2 * n + 1))


def tanh_over_x(square: Decimal) -> Decimal:
    e = (2 * square.sqrt()).exp()
    return (e - 1) / (e + 1) / square.sqrt()


def erf_over_x(square: Decimal) -> Decimal:
    return series(2 / PI.sqrt(), lambda n: 2 * square / (2 * n + 1)) * (-square).exp()


def scaled_erfc(x: Decimal) -> Decimal:
    """erfc(x) exp(x^2)."""
    if x < 5:
        return (1 - x * erf_over_x(x * x)) * (x * x).exp()
    fraction = x
    for n in range(300, 0, -1):
        fraction = x + Decimal(n) / 2 / fraction
    return 1 / fraction / PI.sqrt()


def atan_over_x(square: Decimal) -> Decimal:
    # Euler's series, which converges at 1 too.
    share = square / (1 + square)
    return series(1 / (1 + square), lambda n: share * 2 * n / (2 * n + 1))


def asin_over_x(square: Decimal) -> Decimal:
    return series(ONE, lambda n: square * (2 * n - 1) ** 2 / (2 * n * (2 * n + 1)))


@cache
def bernoulli(n: int) -> Fraction:
    earlier = sum((math.comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction(0))
    return -earlier / (n + 1) if n else Fraction(1)


def stirling(x: Decimal) -> Decimal:
    """What lgamma(x) has beyond (x - 1/2) log x - x + log(2 pi) / 2."""
    if x < 40:
        return stirling(x + 1) + (x + ONE / 2) * (1 + 1 / x).ln() - 1
    shares = ((k, bernoulli(k) / (k * (k - 1))) for k in range(2, 50, 2))
    return sum((x ** (1 - k) * b.numerator / b.denominator for k, b in shares), Decimal(0))


def log_gamma_without_zeros(t: Decimal) -> Decimal:
    """lgamma(1 + t) / (t (t - 1))."""
    x = t + 41
    far = (x - ONE / 2) * x.ln() - x + (2 * PI).ln() / 2 + stirling(x)
    return (far - math.prod((t + k for k in range(1, 41)), start=ONE).ln()) / (t * (t - 1))


@dataclass(frozen=True)
class Fit:
    """`target` on an interval, as a ratio of polynomials with the least relative error."""

    name: str
    meaning: str
    target: Function
    interval: tuple[float, float]
    numerator: int  # Degrees.
    denominator: int = 0
    start: tuple[Decimal, ...] = ()  # The numerator's first coefficients, which are not fitted.
    absolute: bool = False  # For a target with zeros, the error is taken as it is.

    def error(self, got: Decimal, want: Decimal) -> Decimal:
        return abs(got - want if self.absolute else got / want - 1)


def solve(rows: list[list[Decimal]]) -> list[Decimal]:
    """Solves a positive definite system, given with its right-hand side as the last column."""
    for i, pivot in enumerate(rows):
        pivot[:] = [x / pivot[i] for x in pivot]
        for row in rows:
            if row is not pivot:
                row[:] = [x - row[i] * y for x, y in zip(row, pivot, strict=True)]
    return [row[-1] for row in rows]


def evaluate(coefficients: list[Decimal], x: Decimal) -> Decimal:
    return reduce(lambda total, c: total * x + c, reversed(coefficients), Decimal(0))


def rounded(x: Decimal, single: bool) -> Decimal:
    return Decimal(struct.unpack("f", struct.pack("f", float(x)))[0] if single else float(x))


def lawson(
    fit: Fit, points: list[tuple[Decimal, Decimal]], start: list[Decimal]
) -> tuple[list[Decimal], list[Decimal]]:
    """Least squares, with weights that grow where the error is largest."""
    weights = [ONE] * len(points)
    p, q = start, [ONE]
    free = fit.numerator + 1 - len(start)
    powers = [[x**i for i in range(max(fit.numerator, fit.denominator) + 1)] for x, _ in points]
    for done in range(ROUNDS):
        rows = []
        for (x, y), power, weight in zip(points, powers, weights, strict=True):
            row = power[len(start) : fit.numerator + 1]
            row += [-y * term for term in power[1 : fit.denominator + 1]]
            scale = weight.sqrt() / ((1 if fit.absolute else y) * evaluate(q, x))
            rows.append([scale * term for term in [*row, y - evaluate(start, x)]])
        columns = list(zip(*rows, strict=True))
        found = solve(
            [[sum(map(Decimal.__mul__, a, b), Decimal(0)) for b in columns] for a in columns[:-1]]
        )
        p, q = start + found[:free], [ONE, *found[free:]]
        if done >= 3:
            errors = [fit.error(evaluate(p, x) / evaluate(q, x), y) for x, y in points]
            worst = max(errors)
            weights = [w * e / worst for w, e in zip(weights, errors, strict=True)]
    return p, q


def declare(fit: Fit) -> str:
    single = fit.name.endswith("32")
    low, high = fit.interval
    # Dense at the ends, and more so at the low end of a long interval.
    power = 2 if fit.denominator else 1
    shares = [math.sin(math.pi / 2 * (i + 0.5) / POINTS) ** (2 * power) for i in range(POINTS)]
    points = [(x, fit.target(x)) for x in (Decimal(low + (high - low) * s) for s in shares)]
    p, q = lawson(fit, points, list(fit.start))
    # The later coefficients make up for the rounding of the first.
    p, q = lawson(fit, points, [*fit.start, rounded(p[len(fit.start)], single)])
    p = [*fit.start, *(rounded(c, single) for c in p[len(fit.start) :])]
    q = [rounded(c, single) for c in q]
    error = max(fit.error(evaluate(p, x) / evaluate(q, x), y) for x, y in points)

    text = f"/// {fit.meaning} on [{low:g}, {high:g}], within {error:.1e}.\n"
    for suffix, coefficients in [("", p), ("Below", q)][: 2 if fit.denominator else 1]:
        numbers = ", ".join(f"{float(c):.{8 if single else 16}e}" for c in coefficients)
        text += f"inline constexpr std::array k{fit.name}{suffix} = {{{numbers}}};\n"
    return text


def fits() -> list[Fit]:
    def expm1_over_x(x: Decimal) -> Decimal:
        return (x.exp() - 1) / x

    def log1p_over_x(x: Decimal) -> Decimal:
        return (1 + x).ln() / x

    def x_stirling(inverse_square: Decimal) -> Decimal:
        x = 1 / inverse_square.sqrt()
        return x * stirling(x)

    lgamma = "lgamma(1 + x) / (x (x - 1))"
    remainder = "x times the remainder of Stirling's formula, of 1 / x^2"
    octave, quadrant, ratio = (-0.347, 0.347), (0, 0.62), (0, 0.0295)
    one, two = (ONE,), (Decimal(2),)
    atanh = "2 atanh(x) / x, of x^2"
    return [
        Fit("Exp32", "exp(x)", Decimal.exp, octave, 5, start=one),
        Fit("Exp64", "exp(x)", Decimal.exp, octave, 11, start=one),
        Fit("ExpMinusOne32", "expm1(x) / x", expm1_over_x, octave, 5, start=one),
        Fit("ExpMinusOne64", "expm1(x) / x", expm1_over_x, octave, 11, start=one),
        Fit("Log32", "log1p(x) / x", log1p_over_x, (-0.293, 0.4143), 8, start=one),
        Fit("Log64", atanh, twice_atanh_over_x, ratio, 7, start=two),
        Fit("LongLog64", atanh, twice_atanh_over_x, ratio, 9, start=(*two, Decimal(2) / 3)),
        Fit("Sin32", "sin(x) / x, of x^2", sin_over_x, quadrant, 3, start=one),
        Fit("Sin64", "sin(x) / x, of x^2", sin_over_x, quadrant, 6, start=one),
        Fit("Cos32", "cos(x), of x^2", cos, quadrant, 4, start=one),
        Fit("Cos64", "cos(x), of x^2", cos, quadrant, 7, start=one),
        Fit("Tanh32", "tanh(x) / x, of x^2", tanh_over_x, (0, 76), 4, 4, start=one),
        Fit("Erf32", "erf(x) / x, of x^2", erf_over_x, (0, 14.8), 6, 4),
        Fit("Erf64", "erf(x) / x, of x^2", erf_over_x, (0, 1), 11),
        Fit("Erfc32", "erfc(x) exp(x^2)", scaled_erfc, (0, 9.4), 4, 5, start=one),
        Fit("Erfc64", "erfc(x) exp(x^2)", scaled_erfc, (0, 26.7), 9, 10, start=one),
        Fit("Atan32", "atan(x) / x, of x^2", atan_over_x, (0, 1), 8, start=one),
        Fit("Atan64", "atan(x) / x, of x^2", atan_over_x, (0, 1), 20, start=one),
        Fit("Asin32", "asin(x) / x, of x^2", asin_over_x, (0, 0.25), 5, start=one),
        Fit("Asin64", "asin(x) / x, of x^2", asin_over_x, (0, 0.25), 12, start=one),
        Fit("LogGamma32", lgamma, log_gamma_without_zeros, (0, 7), 4, 4),
        Fit("LogGamma64", lgamma, log_gamma_without_zeros, (0, 7), 9, 9),
        Fit("Stirling32", remainder, x_stirling, (0, 1 / 64), 1),
        Fit("Stirling64", remainder, x_stirling, (0, 1 / 64), 5),
    ]


if __name__ == "__main__":
    print("#pragma once\n")
    print("// Written by tools/fit_math.py. Coefficients start at the constant term, errors are")
    print('// relative, and "Below" marks a denominator.\n')
    print("#include <array>\n\nnamespace headrace::tile {\n")
    print("\n".join(declare(fit) for fit in fits()))
    print("}  // namespace headrace::tile")
