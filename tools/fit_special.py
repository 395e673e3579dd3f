"""Fits the approximations of src/lower/compose/special_functions.cpp.

python tools/fit_special.py > src/lower/compose/special_coefficients.h

Then format that file. The functions here are exact to 25 digits or more, and a test uses them too.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial

from fit_math import ONE, PI, Fit, Function, bernoulli, cos, declare, series, sin_over_x

EULER = Decimal("0.577215664901532860606512090082402431042159335939923598805767")
ZERO = Decimal(0)
FAR = 30  # From here on, Bessel functions follow their asymptotic series.


def shrinking(ratio: Callable[[int], Decimal]) -> Iterator[Decimal]:
    """The terms of an asymptotic series that starts at 1, for as long as they shrink."""
    term, n = ONE, 1
    while abs(term) > Decimal("1e-50") and abs(ratio(n)) < 1:
        yield term
        term *= ratio(n)
        n += 1


def alternating(terms: list[Decimal]) -> Decimal:
    return sum(terms[::2], ZERO) - sum(terms[1::2], ZERO)


def sin_cos(x: Decimal) -> tuple[Decimal, Decimal]:
    x %= 2 * PI
    return x * sin_over_x(x * x), cos(x * x)


def first_kind(order: int, sign: int, square: Decimal) -> Decimal:
    """I(x) / x^order if `sign` is 1, and J(x) / x^order if it is -1."""
    return series(ONE / 2**order, lambda k: sign * square / (4 * k * (k + order)))


def without_logarithm(order: int, sign: int, square: Decimal) -> Decimal:
    """x^order K(x) if `sign` is 1, and -x^order Y(x) pi / 2 if it is -1, but for the log x term."""
    total, term, harmonic = ZERO, ONE / 2**order, Decimal(2).ln() - EULER
    for k in range(1, 130):
        total += term * (harmonic + ONE * order / (2 * k))
        term *= sign * square / (4 * k * (k + order))
        harmonic += ONE / k
    return 1 - sign * square * total if order else total


def second_kind(order: int, sign: int, x: Decimal) -> Decimal:
    """K(x) if `sign` is 1, and -Y(x) pi / 2 if it is -1."""
    logarithmic = x.ln() * first_kind(order, sign, x * x) * (sign * x if order else -1)
    return without_logarithm(order, sign, x * x) / x**order + logarithmic


def hankel_terms(order: int, x: Decimal) -> list[Decimal]:
    return list(shrinking(lambda k: (4 * order - (2 * k - 1) ** 2) / (8 * k * x)))


def scaled_i(order: int, x: Decimal) -> Decimal:
    """I(x) exp(-x) sqrt(x)."""
    if x > FAR:
        return alternating(hankel_terms(order, x)) / (2 * PI).sqrt()
    return first_kind(order, 1, x * x) * x**order * (-x).exp() * x.sqrt()


def scaled_k(order: int, x: Decimal) -> Decimal:
    """K(x) exp(x) sqrt(x)."""
    if x > FAR:
        return sum(hankel_terms(order, x), ZERO) * (PI / 2).sqrt()
    return second_kind(order, 1, x) * x.exp() * x.sqrt()


def bessel_j(order: int, x: Decimal) -> Decimal:
    return first_kind(order, -1, x * x) * x**order


def bessel_y(order: int, x: Decimal) -> Decimal:
    return second_kind(order, -1, x) * -2 / PI


def hankel(order: int, x: Decimal) -> tuple[Decimal, Decimal]:
    """P and x Q, where J + i Y is (P + i Q) exp(i x - i (2 order + 1) pi / 4) sqrt(2 / (pi x))."""
    if x > FAR:
        terms = hankel_terms(order, x)
        return alternating(terms[::2]), x * alternating(terms[1::2])
    sine, cosine = sin_cos(x - (2 * order + 1) * PI / 4)
    j, y, scale = bessel_j(order, x), bessel_y(order, x), (PI * x / 2).sqrt()
    return scale * (j * cosine + y * sine), x * scale * (y * cosine - j * sine)


def dawson_over_x(square: Decimal) -> Decimal:
    if square > 80:
        return sum(shrinking(lambda k: (2 * k - 1) / (2 * square)), ZERO) / (2 * square)
    return (-square).exp() * series(ONE, lambda k: square * (2 * k - 1) / (k * (2 * k + 1)))


def entire_integral(x: Decimal) -> Decimal:
    """(Ei(x) - log x - Euler's constant) / x."""
    return series(ONE, lambda k: x * k / (k + 1) ** 2)


def scaled_integral(x: Decimal) -> Decimal:
    """Ei(x) x exp(-x)."""
    if x > 80:
        return sum(shrinking(lambda k: k / x), ZERO)
    return (EULER + x.ln() + x * entire_integral(x)) * x * (-x).exp()


def fresnel(odd: int, fourth: Decimal) -> Decimal:
    """C(x) / x if `odd` is 0, and S(x) / x^3 if it is 1, of x^4."""

    def ratio(k: int) -> Decimal:
        n = 2 * k + odd
        return -fourth * PI * PI / 4 * (2 * n - 3) / ((2 * n + 1) * n * (n - 1))

    return series(PI / 6 if odd else ONE, ratio)


def fresnel_tails(x: Decimal) -> tuple[Decimal, Decimal]:
    """x f and x^3 g, where C + i S is (1 + i) / 2 - (g + i f) exp(i pi x^2 / 2)."""
    if x > 7:
        terms = list(shrinking(lambda k: (2 * k - 1) / (PI * x * x)))
        return alternating(terms[::2]) / PI, alternating(terms[1::2]) * x * x / PI
    c, s = ONE / 2 - x * fresnel(0, x**4), ONE / 2 - x**3 * fresnel(1, x**4)
    sine, cosine = sin_cos(PI * x * x / 2)
    return x * (s * cosine - c * sine), x**3 * (c * cosine + s * sine)


def dilogarithm(square: Decimal) -> Decimal:
    """Li2(1 - exp(-u)) / u + u / 4, of u^2."""
    total, power = ZERO, ONE
    for k in range(0, 90, 2):
        total += power * bernoulli(k).numerator / bernoulli(k).denominator
        power *= square / ((k + 2) * (k + 3))
    return total


def far(f: Function, power: int) -> Function:
    """`f` as a function of 1 / x^power."""
    return lambda t: f(t ** (-ONE / power))


def part(f: Callable[[Decimal], tuple[Decimal, Decimal]], i: int) -> Function:
    return lambda x: f(x)[i]


# The degrees of the numerator and the denominator, for float32 and then for float64.
DEGREES = {
    "NearI": ((11, 0), (17, 0)),
    "FarI": ((4, 0), (17, 0)),
    "NearK": ((4, 0), (7, 0)),
    "FarK": ((3, 3), (8, 8)),
    "NearJ": ((5, 0), (9, 0)),
    "NearY": ((5, 0), (9, 0)),
    "HankelP": ((3, 3), (9, 9)),
    "HankelQ": ((3, 3), (9, 9)),
    "NearDawson": ((7, 7), (14, 14)),
    "FarDawson": ((4, 0), (12, 0)),
    "NearExpint": ((5, 6), (10, 11)),
    "FarExpint": ((9, 0), (28, 0)),
    "FresnelC": ((6, 0), (10, 0)),
    "FresnelS": ((5, 0), (10, 0)),
    "FresnelF": ((3, 3), (10, 10)),
    "FresnelG": ((4, 4), (10, 10)),
    "Dilogarithm": ((2, 0), (6, 0)),
}


def fits() -> list[Fit]:
    found = []

    def add(name: str, meaning: str, f: Function, end: float, start: float = 0) -> None:
        kind = name.removesuffix("Zero").removesuffix("One")
        for bits, (above, below) in zip((32, 64), DEGREES[kind], strict=True):
            fit = Fit(f"{name}{bits}", meaning, f, (start, end), above, below)
            found.append(replace(fit, absolute=kind == "NearY"))

    def damped_integral(x: Decimal) -> Decimal:
        return entire_integral(x) * (-x).exp()

    def centred_integral(t: Decimal) -> Decimal:
        return scaled_integral(24 / (t + 1))

    for n, order in enumerate(["Zero", "One"]):
        over, rest = " / x" * n, "without its log x term, of x^2"
        waves = partial(hankel, n)
        add(f"NearI{order}", f"I{n}(x){over}, of x^2", partial(first_kind, n, 1), 144)
        add(
            f"FarI{order}",
            f"I{n}(x) exp(-x) sqrt(x), of 1 / x",
            far(partial(scaled_i, n), 1),
            1 / 12,
        )
        add(f"NearK{order}", f"{'x ' * n}K{n}(x) {rest}", partial(without_logarithm, n, 1), 1)
        add(f"FarK{order}", f"K{n}(x) exp(x) sqrt(x), of 1 / x", far(partial(scaled_k, n), 1), 1)
        add(f"NearJ{order}", f"J{n}(x){over}, of x^2", partial(first_kind, n, -1), 4)
        add(
            f"NearY{order}",
            f"-{'x ' * n}Y{n}(x) pi / 2 {rest}",
            partial(without_logarithm, n, -1),
            4,
        )
        add(f"HankelP{order}", f"Hankel's P{n}(x), of 1 / x^2", far(part(waves, 0), 2), 0.25)
        add(f"HankelQ{order}", f"Hankel's x Q{n}(x), of 1 / x^2", far(part(waves, 1), 2), 0.25)
    add("NearDawson", "D(x) / x, of x^2", dawson_over_x, 36)
    add("FarDawson", "x D(x), of 1 / x^2", lambda t: dawson_over_x(1 / t) / t, 1 / 36)
    add("NearExpint", "(Ei(x) - log x - gamma) exp(-x) / x", damped_integral, 12)
    add("FarExpint", "Ei(x) x exp(-x), of 24 / x - 1", centred_integral, 1, -1)
    add("FresnelC", "C(x) / x, of x^4", partial(fresnel, 0), 1.5**4)
    add("FresnelS", "S(x) / x^3, of x^4", partial(fresnel, 1), 1.5**4)
    add("FresnelF", "Fresnel's x f(x), of 1 / x^4", far(part(fresnel_tails, 0), 4), 1.5**-4)
    add("FresnelG", "Fresnel's x^3 g(x), of 1 / x^4", far(part(fresnel_tails, 1), 4), 1.5**-4)
    add("Dilogarithm", "Li2(1 - exp(-x)) / x + x / 4, of x^2", dilogarithm, 0.49)
    return found


if __name__ == "__main__":
    print("#pragma once\n")
    print("// Written by tools/fit_special.py. Coefficients start at the constant term, errors are")
    print('// relative but for Y, and "Below" marks a denominator.\n')
    print("#include <array>\n\nnamespace headrace::lower {\n")
    print("\n".join(declare(fit) for fit in fits()))
    print("}  // namespace headrace::lower")
