"""Factorisations of matrices that are cut into blocks, and of matrices that are hard for them."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from oracle import FlexibleProgram, Program, assert_same, check, check_error, normal

la = tf.linalg
FIELDS = [np.float32, np.float64, np.complex64, np.complex128]
fields = pytest.mark.parametrize("dtype", FIELDS)
# On both sides of a leaf, a panel, a task's rows and a product's depth.
SIDES = [1, 2, 7, 16, 17, 33, 70, 181]


def runner(function, *examples):
    """Runs `function` in headrace alone, on arrays of any extents."""
    program = FlexibleProgram(function, *examples)
    model = program.model()

    def run(*arrays):
        results = model.run(dict(zip(program.feeds, arrays, strict=True)))
        return [results[name] for name in program.outputs]

    return run


def adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


def wide(x):
    return x.astype(np.result_type(x, np.float64))


def assert_within_rounding(got, want, scale, dtype):
    """The error may be a few roundings for each term of a sum."""
    allowed = 4 * (max(want.shape) + 4) * np.finfo(dtype).eps * scale
    assert np.all(np.abs(got - want) <= allowed)


def assert_orthonormal(x):
    assert_within_rounding(adjoint(wide(x)) @ x, np.eye(x.shape[1]), len(x) ** 0.5 / 2, x.dtype)


def awkward_matrices(rows, columns, dtype):
    a = normal(rows, columns, dtype=dtype)
    huge = np.finfo(dtype).max ** 0.8
    grades = np.logspace(0, -12, columns)
    matrices = [a, 0 * a, 0 * a + 1, a[:, :1] * a[:1], a * grades, a * grades[::-1], a * huge]
    matrices += [a / huge, np.triu(a, 1), np.eye(rows, columns), np.eye(rows, columns, 1)]
    matrices += [np.eye(rows, columns, -1) + np.eye(rows, columns) * (np.arange(columns) % 3)]
    return [matrix.astype(dtype) for matrix in matrices]


@fields
def test_solvers_at_every_size(dtype):
    def everything(a, b):
        shuffled = a[::-1]
        flags = (False, True)
        return [
            la.cholesky(a + la.adjoint(a)),
            la.lu(shuffled),
            la.slogdet(shuffled),
            [(la.inv(shuffled, flag), la.solve(shuffled, b, flag)) for flag in flags],
            [la.triangular_solve(a, b, lower, flag) for lower in flags for flag in flags],
            la.qr(b),
            la.qr(b, full_matrices=True)[0],
        ]

    program = FlexibleProgram(everything, normal(2, 2, dtype=dtype), normal(2, 3, dtype=dtype))
    model = program.model()
    with program.session() as session:
        for size, columns in [*zip(SIDES, [5, 1, 3, 4, 40, 8, 2, 75], strict=True), (530, 37)]:
            a = (normal(size, size, dtype=dtype) + 5 * size**0.5 * np.eye(size)).astype(dtype)
            feeds = dict(zip(program.feeds, [a, normal(size, columns, dtype=dtype)], strict=True))
            results = model.run(feeds)
            for name, want in zip(
                program.outputs, session.run(program.outputs, feeds), strict=True
            ):
                assert_same(results[name], want, 3000 * np.finfo(dtype).eps, f"{name} of {size}")


@pytest.mark.parametrize("columns", [1, 40])
def test_the_other_triangle_is_never_read(columns):
    def everything(a, b):
        solutions = [
            la.triangular_solve(x, b, lower, flag)
            for x, lower in ((a, True), (tf.transpose(a), False))
            for flag in (False, True)
        ]
        return la.cholesky(a), la.eigh(a), solutions

    a, b = np.tril(normal(75, 75) + 40 * np.eye(75, dtype=np.float32)), normal(75, columns)
    run = runner(everything, a, b)
    for got, want in zip(run(a + np.triu(a * np.nan, 1), b), run(a, b), strict=True):
        assert np.isfinite(got).all()
        assert_same(got, want, 0)


@fields
@pytest.mark.parametrize("columns", [1, 20])
def test_ill_conditioned_systems_leave_small_residuals(dtype, columns):
    a = normal(90, 90, dtype=dtype)
    triangle = np.tril(a)  # Its condition number is about 2^90.
    x = normal(90, columns, dtype=dtype)
    for solver, matrix in (la.triangular_solve, triangle), (la.solve, a * np.abs(a[0]) ** 9):
        b = matrix @ x
        [solved] = runner(solver, matrix, b)(matrix, b)
        assert_within_rounding(wide(matrix) @ solved, b, np.abs(matrix) @ np.abs(solved), dtype)


@pytest.mark.parametrize("flaw", [None, np.nan, np.inf, 0.0])
def test_zeros_above_the_right_hand_sides(flaw):
    def everything(a, b):
        upper = tf.transpose(a)
        return la.triangular_solve(a, b), la.triangular_solve(upper, b, lower=False, adjoint=True)

    a = normal(150, 150) + 40 * np.eye(150, dtype=np.float32)
    if flaw is not None:
        a[40, 40 if flaw == 0 else 3] = flaw
    b = np.tril(normal(150, 130))
    b[70, 120] = 1
    check(everything, a, b)


@fields
def test_singular_values(dtype):
    def everything(a):
        return la.svd(a), la.svd(a, full_matrices=True)[1:], la.svd(a, compute_uv=False)

    run = runner(everything, normal(3, 2, dtype=dtype))
    for shape in [(1, 1), (1, 5), (2, 2), (3, 3), (9, 7), (7, 20), (40, 40), (150, 45), (70, 101)]:
        for a in awkward_matrices(*shape, dtype):
            s, u, v, full_u, full_v, alone = run(a)
            want = np.linalg.svd(wide(a), compute_uv=False)
            assert_within_rounding(np.stack([s, alone]), want, want[0] * 2, dtype)
            assert np.all(s >= 0) and np.all(np.diff(s) <= 0)
            assert_within_rounding(wide(u) * s @ adjoint(v), a, want[0], dtype)
            assert_within_rounding(
                wide(full_u[:, : len(s)]) * s @ adjoint(full_v[:, : len(s)]), a, want[0], dtype
            )
            for vectors in u, v, full_u, full_v:
                assert_orthonormal(vectors)


@fields
def test_hermitian_eigenvalues(dtype):
    run = runner(lambda a: (la.eigh(a), la.eigvalsh(a)), normal(2, 2, dtype=dtype))
    for size in SIDES[:-1]:
        for half in awkward_matrices(size, size, dtype):
            a = half + adjoint(half)
            values, vectors, alone = run(a)
            want = np.linalg.eigvalsh(wide(a))
            scale = np.abs(want).max()
            assert_within_rounding(np.stack([values, alone]), want, scale, dtype)
            assert_within_rounding(wide(vectors) * values @ adjoint(vectors), a, scale, dtype)
            assert_orthonormal(vectors)


@fields
@pytest.mark.parametrize("shape", [(90, 70), (40, 75), (1, 3), (3, 0)])
def test_least_squares_of_any_rank(dtype, shape):
    def everything(a, b):
        return [la.lstsq(x, y, fast=False) for x in a for y in (b, b[:, :1])]

    rows, columns = shape
    full = normal(rows, columns, dtype=dtype)
    repeated = full[:, np.arange(columns) % 20] * (np.arange(columns) % 7 > 0)
    matrices, right = [full, repeated, 0 * full], normal(rows, 40, dtype=dtype)
    check(everything, matrices, right, tolerance=3000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_factors_of_empty_matrices(shape):
    def everything(a):
        return la.qr(a), la.svd(a), la.svd(a, full_matrices=True)

    check(everything, normal(2, *shape))


def test_the_gradient_of_a_large_factor():
    def gradient(a):
        return tf.gradients(tf.reduce_sum(la.cholesky(a) ** 3), a)

    check(gradient, normal(520, 520, dtype=float) + 90 * np.eye(520), tolerance=1e-9)


def test_spectra_that_are_shared_among_threads():
    def everything(a):
        s, u, v = la.svd(a)
        values, vectors = la.eigh(a)
        return s, la.matmul(u * s, v, adjoint_b=True), values, tf.abs(vectors)

    check(everything, normal(300, 300, dtype=np.float64), tolerance=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_general_eigenvalues(dtype):
    run = runner(lambda a: (la.eig(a), la.eigvals(a)), normal(2, 2, dtype=dtype))
    for size in [1, 2, 3, 4, 7, 30, 60]:
        cycle = np.roll(np.eye(size, dtype=dtype), 1, axis=0)
        # Among them are long Jordan chains, along which an unscaled vector would overflow.
        for a in [*awkward_matrices(size, size, dtype), cycle, cycle - cycle.T]:
            values, vectors, alone = run(a)
            scale = np.abs(a).max() * size**0.5
            assert_within_rounding(a @ vectors, vectors * values, scale, dtype)
            assert_within_rounding(np.linalg.norm(vectors, axis=0), np.ones(size), 1, dtype)
            assert_same(alone, values, 0)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_jordan_block_has_one_eigenvector(dtype):
    a = ((2 + 1j) * np.eye(50) + np.eye(50, k=1)).astype(dtype)
    values, vectors = runner(la.eig, a)(a)
    assert_same(values, np.diag(a))
    np.testing.assert_allclose(np.abs(vectors), np.outer(np.eye(50)[0], np.ones(50)), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_eigenvalues_come_in_tensorflows_order(dtype):
    check(la.eigvals, normal(20, 5, 5, dtype=dtype), tolerance=1e-4)
    check_error(la.eig, np.array([[1, 2, 3], [4, np.nan, 5], [6, 7, 8]], dtype), match="NaN")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_roots_of_real_matrices_with_complex_eigenvalues(dtype):
    a = normal(3, 24, 24, dtype=dtype) + 8 * np.eye(24, dtype=dtype)
    check(la.sqrtm, a, tolerance=3000 * np.finfo(dtype).eps)


@fields
def test_matrices_that_rounding_leaves_singular(dtype):
    repeated = normal(9, 9, dtype=dtype)
    repeated[7] = repeated[2]
    for matrix in [[3, 6], [1, 2]], np.ones((50, 50)), repeated:
        check_error(la.inv, np.array(matrix, dtype), match="not invertible")


def test_a_late_failure_spoils_only_its_own_factor():
    a = np.stack([np.eye(70, dtype=np.float32)] * 2)
    a[0, 69, 69] = -1
    check(lambda a: la.band_part(la.cholesky(a), -1, 0), a)


@pytest.mark.parametrize("size", [5, 50])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite(size, value):
    def everything(a, b):
        solutions = [la.triangular_solve(a, x, adjoint=flag) for x in b for flag in (False, True)]
        return la.cholesky(a), la.svd(a), la.qr(a[:, :-1])[1], solutions

    a = normal(size, size) + 40 * np.eye(size, dtype=np.float32)
    a[size - 2, 3] = value
    check(everything, a, [normal(size, 1), normal(size, 9)], tolerance=1e-4)
    a[3, 0] = value
    check_error(la.eigh, a, match="NaN or infinity")


DIGEST = """
import hashlib, sys
import numpy as np
import headrace as hr

for threads in 1, 2, 5:
    model = hr.load(sys.argv[1], threads=threads)
    results = model.run({name: np.load(sys.argv[2]) for name in model.inputs})
    print(hashlib.sha256(b"".join(results[key].tobytes() for key in sorted(results))).hexdigest())
np.savez(sys.argv[3], **results)
"""


@pytest.mark.parametrize("isa", ["all", "sse2"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_threads_change_no_bit_on_any_instruction_set(tmp_path, isa, dtype):
    def everything(a):
        s, u, _ = la.svd(a)
        values, vectors = la.eigh(a)
        return la.cholesky(a), la.inv(a), la.qr(a)[1], s, values, [tf.norm(x) for x in (u, vectors)]

    a = normal(390, 390, dtype=dtype) + 200 * np.eye(390, dtype=dtype)
    program = Program(everything, a)
    files = [tmp_path / name for name in ("graph.pb", "a.npy", "results.npz")]
    files[0].write_bytes(program.graph.as_graph_def().SerializeToString())
    np.save(files[1], a)
    variables = os.environ | {"HEADRACE_MAX_ISA": isa, "HEADRACE_FORCE_THREADS": "5"}
    digests = subprocess.check_output([sys.executable, "-c", DIGEST, *files], env=variables).split()
    assert len(digests) == 3 and len(set(digests)) == 1
    results = {name.split(":")[0]: x for name, x in np.load(files[2]).items()}
    for name, want in program.model().run(program.feeds).items():
        assert_same(results[name.split(":")[0]], want, 3000 * np.finfo(dtype).eps, name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(2, 2), (6, 4), (4, 6), (10, 10)])
def test_singular_vectors_have_tensorflows_signs(dtype, shape):
    check(la.svd, normal(5, *shape, dtype=dtype), tolerance=1e-3)


def test_large_factors_have_tensorflows_signs_and_phases():
    check(la.svd, normal(70, 60, dtype=np.float64), tolerance=1e-8)
    check(la.eig, normal(20, 20, dtype=np.complex128), tolerance=1e-8)
