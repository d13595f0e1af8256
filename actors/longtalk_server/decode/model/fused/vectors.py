"""The innermost loops, as LLVM vector code. A vector has 16 lanes, which LLVM splits to suit the CPU.

Arguments that are arrays stand for the address of their first element.
"""

import math
from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from longtalk_server.decode.model.weights import ROTATION_WIDTH

LANES = 16
FEATURES = frozenset(name for name, has in llvmlite.binding.get_host_cpu_features().items() if has)
RUN = 4
"""AVX2 adds the products of so many steps in 16 bits before it widens them, which saves multiplications."""
FLOAT_ROWS = 6
INTEGER_ROWS = 8 if "avx512vnni" in FEATURES else 2
"""The most rows whose sums all stay in registers."""

kernel: Callable[..., Any] = njit(nogil=True, error_model="numpy", _nrt=False)
"""Without fast math, a result does not depend on how the compiler happened to optimise."""

_I8, _I16, _I32, _F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()
_FLOATS, _INTEGERS = ir.VectorType(_F32, LANES), ir.VectorType(_I32, LANES)
_SHORTS = ir.VectorType(_I16, 2 * LANES)
_HALVES, _BYTES = ir.VectorType(ir.HalfType(), LANES), ir.VectorType(_I8, 4 * LANES)


class Emitter(ir.IRBuilder):  # type: ignore[misc]
    def at(self, pointer: Any, kind: Any, index: Any = 0) -> Any:
        """Points to a value of that kind, `index` elements on."""
        index = ir.IntType(64)(index) if isinstance(index, int) else index
        return self.bitcast(self.gep(pointer, [index]), kind.as_pointer())

    def read(self, pointer: Any, kind: Any, index: Any = 0) -> Any:
        return self.load(self.at(pointer, kind, index), align=1)

    def write(self, value: Any, pointer: Any, index: Any = 0) -> None:
        self.store(value, self.at(pointer, value.type, index), align=1)

    def times(self, value: Any, factor: int) -> Any:
        return self.mul(value, value.type(factor))

    def lanes(self, first: Any, second: Any, picks: Any) -> Any:
        picks = list(picks)
        return self.shuffle_vector(first, second, ir.VectorType(_I32, len(picks))(picks))

    def splat(self, value: Any) -> Any:
        vector = self.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _I32(0))
        return self.lanes(vector, vector, [0] * LANES)

    def invoke_named(self, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, signature, name), arguments, **options)

    def by_halves(self, name: str, result: Any, *arguments: Any) -> Any:
        """Calls an instruction that takes 256 bits on each half of its arguments."""
        kind, halves = ir.VectorType(result.element, result.count // 2), []
        for half in 0, 1:
            counts = (each.type.count // 2 for each in arguments)
            parts = (
                self.lanes(a, a, range(half * n, half * n + n))
                for a, n in zip(arguments, counts, strict=True)
            )
            halves.append(self.invoke_named(name, kind, *parts))
        return self.lanes(halves[0], halves[1], range(result.count))

    def fused(self, left: Any, right: Any, addend: Any) -> Any:
        return self.invoke_named(f"llvm.fma.v{left.type.count}f32", left.type, left, right, addend)

    def fetch_early(self, pointer: Any, index: Any) -> None:
        address = self.at(pointer, _I8, index)
        self.invoke_named("llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    def for_each_count(self, count: Any, most: int, emit: Callable[[int], None]) -> None:
        """Emits code of its own for each count, so that every row has its own registers."""
        for constant in range(1, most + 1):
            with self.if_then(self.icmp_signed("==", count, count.type(constant))):
                emit(constant)


def _native(result: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function that emits code callable from kernels, which give it their arguments as one tuple."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(
                    signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True
                )
            ]
            emitter = Emitter(builder.block)
            value = emit(emitter, *values)
            builder.position_at_end(emitter.block)
            return context.get_dummy_value() if value is None else value

        def typed(_: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), generate

        return intrinsic(typed)

    return decorate


@_native()
def float_tile(
    b: Emitter,
    out: Any,
    out_step: Any,
    left: Any,
    left_step: Any,
    right: Any,
    depth: Any,
    rows: Any,
    adds: Any,
    ahead: Any,
) -> None:
    """out[rows, 16] = left[rows, depth] @ right[depth, 16], or += if it `adds`. `right` holds float16.

    As many bytes as are read of `right` are fetched early from `ahead`.
    """

    def emit(count: int) -> None:
        earlier = [b.read(out, _FLOATS, b.times(out_step, row)) for row in range(count)]
        sums = [cgutils.alloca_once_value(b, b.select(adds, each, _FLOATS(None))) for each in earlier]
        with cgutils.for_range(b, depth) as loop:
            b.fetch_early(ahead, b.times(loop.index, LANES))
            column = b.fpext(b.read(right, _HALVES, b.times(loop.index, LANES)), _FLOATS)
            for row, total in enumerate(sums):
                factor = b.splat(b.read(left, _F32, b.add(b.times(left_step, row), loop.index)))
                b.store(b.fused(factor, column, b.load(total)), total)
        for row, total in enumerate(sums):
            b.write(b.load(total), out, b.times(out_step, row))

    b.for_each_count(rows, FLOAT_ROWS, emit)


@_native()
def integer_tile(
    b: Emitter,
    out: Any,
    left: Any,
    left_step: Any,
    right: Any,
    runs: Any,
    rows: Any,
    ahead: Any,
    ahead_step: Any,
) -> None:
    """out[rows, 16] = left[rows, runs * RUN * 4] @ right, which is [runs * RUN, 16, 4].

    `left` is from 0 to 127. With each run, the next `ahead_step` bytes are fetched early from `ahead`.
    """

    def emit(count: int) -> None:
        sums = [cgutils.alloca_once_value(b, _INTEGERS(None)) for _ in range(count)]
        with cgutils.for_range(b, runs) as loop:
            inputs, weights = (
                b.gep(left, [b.times(loop.index, 4 * RUN)]),
                b.gep(right, [b.times(loop.index, 64 * RUN)]),
            )
            partials, early = [None] * count, b.gep(ahead, [b.mul(loop.index, ahead_step)])
            for step in range(RUN):
                b.fetch_early(early, 64 * step)
                column = b.read(weights, _BYTES, 64 * step)
                for row in range(count):
                    four = b.read(b.gep(inputs, [b.times(left_step, row)]), _I32, 4 * step)
                    partials[row] = _dot(b, partials[row], b.bitcast(b.splat(four), _BYTES), column)
            for total, partial in zip(sums, partials, strict=True):
                b.store(b.add(b.load(total), _widened(b, partial)), total)
        for row, total in enumerate(sums):
            b.write(b.load(total), out, row * LANES)

    b.for_each_count(rows, INTEGER_ROWS, emit)


def _dot(b: Emitter, partial: Any, inputs: Any, weights: Any) -> Any:
    """Adds products of bytes to a partial sum: four to each of 16 integers, or two to each of 32 shorts."""
    if "avx512vnni" in FEATURES:
        return b.invoke_named(
            "llvm.x86.avx512.vpdpbusd.512", _INTEGERS, partial or _INTEGERS(None), inputs, weights
        )
    if "avxvnni" in FEATURES:
        return b.by_halves(
            "llvm.x86.avx512.vpdpbusd.256", _INTEGERS, partial or _INTEGERS(None), inputs, weights
        )
    products = b.by_halves("llvm.x86.avx2.pmadd.ub.sw", _SHORTS, inputs, weights)
    return b.add(partial, products) if partial else products


def _widened(b: Emitter, partial: Any) -> Any:
    if partial.type == _INTEGERS:
        return partial
    return b.by_halves("llvm.x86.avx2.pmadd.wd", _INTEGERS, partial, _SHORTS([1] * _SHORTS.count))


@_native()
def scale_row(
    b: Emitter, out: Any, sums: Any, zeros: Any, scales: Any, bias: Any, scale: Any, adds: Any
) -> None:
    """out[16] = (sums - zeros) * scales * scale + bias, or += if it `adds`."""
    product = b.sitofp(b.sub(b.read(sums, _INTEGERS), b.read(zeros, _INTEGERS)), _FLOATS)
    value = b.fused(product, b.fmul(b.read(scales, _FLOATS), b.splat(scale)), b.read(bias, _FLOATS))
    with b.if_else(adds) as (adding, setting):
        with adding:
            b.write(b.fadd(value, b.read(out, _FLOATS)), out)
        with setting:
            b.write(value, out)


@_native(types.float32)
def rotate(b: Emitter, values: Any) -> Any:
    """Multiplies 64 values by the orthonormal Hadamard matrix in place. Returns their largest size."""
    wide, places = ir.VectorType(_F32, ROTATION_WIDTH), range(ROTATION_WIDTH)
    vector = b.fmul(b.read(values, wide), wide([ROTATION_WIDTH**-0.5] * ROTATION_WIDTH))
    for bit in 1, 2, 4, 8, 16, 32:
        signs = wide([-1.0 if place & bit else 1.0 for place in places])
        vector = b.fused(vector, signs, b.lanes(vector, vector, (place ^ bit for place in places)))
    b.write(vector, values)
    sizes = b.invoke_named("llvm.fabs.v64f32", wide, vector)
    return b.invoke_named("llvm.vector.reduce.fmax.v64f32", _F32, sizes, fastmath=("nnan",))


def _reduction(combine: Callable[[Emitter, Any, Any], Any], start: float) -> Any:
    """Returns a function that combines so many whole vectors into one number, in a fixed order."""

    def emit(b: Emitter, values: Any, vectors: Any) -> Any:
        result = cgutils.alloca_once_value(b, _FLOATS([start] * LANES))
        with cgutils.for_range(b, vectors) as loop:
            b.store(combine(b, b.load(result), b.read(values, _FLOATS, b.times(loop.index, LANES))), result)
        vector = b.load(result)
        for bit in 8, 4, 2, 1:
            vector = combine(b, vector, b.lanes(vector, vector, (lane ^ bit for lane in range(LANES))))
        return b.extract_element(vector, _I32(0))

    return _native(types.float32)(emit)


add_vectors = _reduction(lambda b, one, other: b.fadd(one, other), 0.0)
max_of_vectors = _reduction(
    lambda b, one, other: b.select(b.fcmp_ordered(">", one, other), one, other), -math.inf
)


@_native(types.uint16)
def half_bits(b: Emitter, value: Any) -> Any:
    return b.bitcast(b.fptrunc(value, ir.HalfType()), _I16)


@_native(types.int64)
def count_up(b: Emitter, counter: Any) -> Any:
    """Adds one atomically, and returns the count before."""
    return b.atomic_rmw("add", counter, ir.IntType(64)(1), "acq_rel")


@_native(types.int64)
def count_now(b: Emitter, counter: Any) -> Any:
    return b.load_atomic(counter, "acquire", 8)


@_native()
def pause(b: Emitter, yields: Any) -> None:
    b.invoke_named("llvm.x86.sse2.pause", ir.VoidType())
    with b.if_then(yields):
        b.invoke_named("sched_yield", _I32)
