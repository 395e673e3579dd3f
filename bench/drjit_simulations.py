"""The reference simulations, written by hand in Dr.Jit. Each is one kernel on its LLVM backend."""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

os.environ.setdefault("DRJIT_LIBLLVM_PATH", "libLLVM-19.so")

import drjit as dr  # noqa: E402
from drjit.llvm import PCG32, Float, UInt32, UInt64  # noqa: E402


def asian_option(
    spot: float, strike: float, rate: float, volatility: float, seed: int
) -> Callable[[], Any]:
    """It draws from PCG32, which is cheaper than Philox, and uses both of Box-Muller's normals."""
    paths, steps = 100_000, 252
    dt = 1.0 / steps

    def price() -> np.ndarray:
        drift = dr.opaque(Float, (rate - 0.5 * volatility**2) * dt)
        shock = dr.opaque(Float, volatility * dt**0.5)
        # Neighbouring streams of PCG32 are alike unless their states are scrambled.
        path = dr.arange(UInt64, paths) + dr.opaque(UInt64, seed << 32)
        state = path * 0x9E3779B97F4A7C15
        generator = PCG32(paths, (state ^ (state >> 29)) * 0xBF58476D1CE4E5B9, path)

        def two_steps(i: UInt32, generator: PCG32, level: Float, total: Float) -> tuple:
            radius = shock * dr.sqrt(-2 * dr.log(1 - generator.next_float32()))
            for direction in dr.sincos(dr.two_pi * generator.next_float32()):
                level = level * dr.exp(dr.fma(radius, direction, drift))
                total = total + level
            return i + 2, generator, level, total

        start = UInt32(0), generator, dr.opaque(Float, spot), dr.zeros(Float, paths)
        total = dr.while_loop(start, lambda i, *_: i < steps, two_steps, mode="symbolic")[-1]
        return (math.exp(-rate) * dr.mean(dr.maximum(total / steps - strike, 0))).numpy()[0]

    return price


def loan_book(*arrays: np.ndarray) -> Callable[[], Any]:
    first_balance, coupon, hazard, rates = map(Float, arrays)

    def step(i: UInt32, balance: Float, alive: Float, discount: Float, present: Float) -> tuple:
        rate = dr.gather(Float, rates, i)
        discount = discount * (1 - rate)
        lost = alive * hazard * dr.fma(20, rate, 1)
        paid = balance * (coupon + 0.002)
        present = dr.fma(discount, dr.fma(alive, paid, 0.6 * lost * balance), present)
        return i + 1, dr.fma(balance, 1 + coupon, -paid), alive - lost, discount, present

    def value() -> np.ndarray:
        start = UInt32(0), Float(first_balance), Float(1), Float(1), Float(0)
        months = len(rates)
        return dr.while_loop(start, lambda i, *_: i < months, step, mode="symbolic")[-1].numpy()

    return value


def load(workload: str, arguments: list[np.ndarray], threads: int) -> Callable[[], Any]:
    if threads:
        dr.set_thread_count(threads)
    build = {"asian_option": asian_option, "loan_book": loan_book}[workload]
    return build(*(x if x.ndim else x.item() for x in arguments))
