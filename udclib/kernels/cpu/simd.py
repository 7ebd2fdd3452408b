"""SIMD vectors and raw pointers for Numba, as wide as the host's registers.

A ``Vector`` holds ``LANES`` floats and has ``+ - * /``, ``-x`` and ``abs``; a number may stand in
for either operand. ``address(array)`` gives a ``Pointer``, which has ``p + n`` and ``p[i]``.
Nothing is bounds-checked. LLVM turns the vectors into AVX-512, AVX2, SSE or NEON.
"""

import operator
import platform
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

Vector: TypeAlias = Any
Pointer: TypeAlias = Any

_requested = vars(config)["CPU_FEATURES"]  # NUMBA_CPU_FEATURES
FEATURES = set((get_host_cpu_features() if _requested is None else _requested).split(","))
LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx" in FEATURES else 4
CACHE_LINE = 16  # floats
REGISTERS = 32 if LANES == 16 or platform.machine().lower() in ("arm64", "aarch64") else 16

FLOAT, INT32 = ir.FloatType(), ir.IntType(32)
VECTOR = ir.VectorType(FLOAT, LANES)
_INTEGERS = ir.VectorType(INT32, LANES)
_ROOT_HALF_BITS = 0x3F3504F3
pointer = types.CPointer(types.float32)


class _VectorType(types.Type):
    pass


vector = _VectorType("float_vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


# The emit_ functions write LLVM code, for the operations below and for the matrix product.


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def emit_shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(lanes))(lanes))


def emit_splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, INT32(0))
    return emit_shuffle(builder, first, first, [0] * LANES)


def _emit_address(builder: Any, base: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(base, [index]), VECTOR.as_pointer())


def emit_load(builder: Any, base: Any, index: Any) -> Any:
    return builder.load(_emit_address(builder, base, index), align=4)


def emit_store(builder: Any, base: Any, index: Any, value: Any) -> None:
    builder.store(value, _emit_address(builder, base, index), align=4)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, c)


def _emit_mask(builder: Any, count: Any) -> Any:
    lanes = _INTEGERS(list(range(LANES)))
    return builder.icmp_signed("<", lanes, emit_splat(builder, builder.trunc(count, INT32)))


def _emit_load_first(builder: Any, base: Any, index: Any, count: Any, rest: Any) -> Any:
    arguments = _emit_address(builder, base, index), INT32(4), _emit_mask(builder, count), rest
    return emit_call(builder, f"llvm.masked.load.v{LANES}f32.p0", VECTOR, *arguments)


def _emit_store_first(builder: Any, base: Any, index: Any, count: Any, value: Any) -> None:
    arguments = value, _emit_address(builder, base, index), INT32(4), _emit_mask(builder, count)
    emit_call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)


def _emit_lane_sums(builder: Any, base: Any) -> Any:
    level = [emit_load(builder, base, INT32(i * LANES)) for i in range(LANES)]
    even, odd = range(0, 2 * LANES, 2), range(1, 2 * LANES, 2)
    while len(level) > 1:
        level = [
            builder.fadd(emit_shuffle(builder, a, b, even), emit_shuffle(builder, a, b, odd))
            for a, b in zip(level[::2], level[1::2], strict=True)
        ]
    return level[0]


def _emit_transpose(builder: Any, base: Any) -> None:
    rows = [emit_load(builder, base, INT32(i * LANES)) for i in range(LANES)]
    zipped = [lane + other for lane in range(LANES) for other in (0, LANES)]
    for _ in range(LANES.bit_length() - 1):
        rows = [
            emit_shuffle(builder, a, b, lanes)
            for a, b in zip(rows[: LANES // 2], rows[LANES // 2 :], strict=True)
            for lanes in (zipped[:LANES], zipped[LANES:])
        ]
    for i, row in enumerate(rows):
        emit_store(builder, base, INT32(i * LANES), row)


def _emit_exponent(builder: Any, x: Any) -> Any:
    bits = builder.sub(builder.bitcast(x, _INTEGERS), _INTEGERS([_ROOT_HALF_BITS] * LANES))
    return builder.sitofp(builder.ashr(bits, _INTEGERS([23] * LANES)), VECTOR)


def _emit_ldexp(builder: Any, x: Any, exponent: Any) -> Any:
    shifted = builder.shl(builder.fptosi(exponent, _INTEGERS), _INTEGERS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(x, _INTEGERS), shifted), VECTOR)


def _emit_prefetch(builder: Any, base: Any, index: Any) -> None:
    read, second_level, data = INT32(0), INT32(2), INT32(1)
    place = builder.gep(base, [index])
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), place, read, second_level, data)


def _lowering(emit: Callable[..., Any], parameters: tuple[Any, ...]) -> Callable[..., Any]:
    """Adapt ``emit(builder, *values)`` to Numba. A number given for a vector fills its lanes."""

    def convert(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
        if wanted == vector and given != vector:
            return emit_splat(builder, context.cast(builder, value, given, types.float32))
        return context.cast(builder, value, given, wanted)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        triples = zip(values, signature.args, parameters, strict=True)
        result = emit(builder, *(convert(context, builder, *triple) for triple in triples))
        return context.get_dummy_value() if result is None else result

    return lower


def operation(signature: Any, emit: Callable[..., Any]) -> Any:
    """A function for compiled code, with a Numba ``signature``, whose body ``emit`` writes."""

    class _Typing(AbstractTemplate):
        key = object()

        def generic(self, given: Any, keywords: Any) -> Any:
            return signature.return_type(*given)

    lower_builtin(_Typing.key, types.VarArg(types.Any))(_lowering(emit, signature.args))
    return SimpleNamespace(_numba_type_=types.Function(_Typing))


def _overload(function: Any, signature: Any, emit: Callable[..., Any], *cases: Any) -> None:
    """Give a Python operator a meaning for the operand types in ``cases``."""

    @infer_global(function)
    class _Typing(AbstractTemplate):
        def generic(self, given: Any, keywords: Any) -> Any:
            known = any(len(c) == len(given) and all(map(isinstance, given, c)) for c in cases)
            return signature.return_type(*given) if known else None

    for case in cases:
        lower_builtin(function, *case)(_lowering(emit, signature.args))


_index = types.intp
_unary, _binary = vector(vector), vector(vector, vector)

#: ``load(p, i)``: the vector at ``p[i]``. ``store(p, i, x)`` writes it.
load = operation(vector(pointer, _index), emit_load)
store = operation(types.none(pointer, _index, vector), emit_store)
#: ``load_first(p, i, n, rest)`` and ``store_first(p, i, n, x)`` touch at most ``n`` floats.
load_first = operation(vector(pointer, _index, _index, vector), _emit_load_first)
store_first = operation(types.none(pointer, _index, _index, vector), _emit_store_first)
#: ``prefetch(p, i)`` starts to bring the cache line of ``p[i]`` from memory. Any address is safe.
prefetch = operation(types.none(pointer, _index), _emit_prefetch)
#: ``splat(number)``: a vector with the number in every lane.
splat = operation(_unary, lambda builder, x: x)
#: ``fma(a, b, c)``: ``a * b + c``.
fma = operation(vector(vector, vector, vector), emit_fma)
#: ``maximum(a, b)`` and ``minimum(a, b)`` keep a NaN in ``a``.
maximum = operation(_binary, lambda ir_, a, b: ir_.select(ir_.fcmp_ordered(">", b, a), b, a))
minimum = operation(_binary, lambda ir_, a, b: ir_.select(ir_.fcmp_ordered("<", b, a), b, a))
sqrt = operation(_unary, lambda ir_, x: emit_call(ir_, f"llvm.sqrt.v{LANES}f32", VECTOR, x))
#: ``if_above(a, b, x, y)``: ``x if a > b else y``.
if_above = operation(
    vector(vector, vector, vector, vector),
    lambda ir_, a, b, x, y: ir_.select(ir_.fcmp_ordered(">", a, b), x, y),
)
#: ``exponent(x)``: ``log2(x)``, rounded. ``ldexp(x, n)``: ``x * 2**n``. Both need normal numbers.
exponent = operation(_unary, _emit_exponent)
ldexp = operation(_binary, _emit_ldexp)
#: ``lane_sums(p)``: lane i is the sum of the i-th of the ``LANES`` vectors at ``p``.
lane_sums = operation(vector(pointer), _emit_lane_sums)
#: ``transpose(p)`` swaps the rows and columns of the ``LANES`` vectors at ``p``.
transpose = operation(types.none(pointer), _emit_transpose)

_OPERANDS = (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _overload(_function, _binary, getattr(ir.IRBuilder, _instruction), *_OPERANDS)
_overload(operator.neg, _unary, ir.IRBuilder.fneg, (_VectorType,))
_overload(
    abs, _unary, lambda ir_, x: emit_call(ir_, f"llvm.fabs.v{LANES}f32", VECTOR, x), (_VectorType,)
)
for _function in (operator.add, operator.iadd):
    _overload(
        _function,
        pointer(pointer, _index),
        lambda builder, base, offset: builder.gep(base, [offset]),
        (types.CPointer, types.Integer),
    )


_intrinsic: Any = intrinsic  # its own annotations describe the definition, not the call


@_intrinsic
def address(typing: Any, array: Any) -> Any:
    """A pointer to the first element of an array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), lower


@_intrinsic(prefer_literal=True)
def stack(typing: Any, vectors: Any) -> Any:
    """A pointer to room for a constant number of vectors, until the calling function returns."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(VECTOR, size=vectors.literal_value)
        return builder.bitcast(room, FLOAT.as_pointer())

    return (pointer(vectors), lower) if isinstance(vectors, types.IntegerLiteral) else None
