"""For kernels: LANES float32 values that are loaded, added, multiplied and stored as one, in the CPU's registers.

A loop over so few values spends more on its set-up than on arithmetic, and keeps its sums in memory. Indices are
not checked.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from subtools.kernels import kernel

LANES = 16
Lanes = Any  # Its values exist only in compiled code.
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_WORDS, _HALVES = (ir.VectorType(ir.IntType(size), LANES) for size in (32, 16))


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@kernel
def zero_rows(count: int) -> np.ndarray:
    """(count, LANES), each row in a cache line of its own."""
    spare = np.zeros((count + 1) * LANES, np.float32)
    first = -(spare.ctypes.data // 4) % LANES
    return spare[first : first + count * LANES].reshape(count, LANES)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`load(array, index)`: the values from `array[index]` on, in a C-ordered array of float32, or bf16 as uint16."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = builder.load(_address(context, builder, signature, values), align=2)
        if array.dtype == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(found, _WORDS), _WORDS([16] * LANES)), _VECTOR)
        return found

    return _LANES(array, index), code


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, stored = _address(context, builder, signature, values), values[2]
        if array.dtype == types.uint16:
            rounded = builder.add(builder.bitcast(stored, _WORDS), _WORDS([0x8000] * LANES))
            stored = builder.trunc(builder.lshr(rounded, _WORDS([16] * LANES)), _HALVES)
        builder.store(stored, address, align=2)

    return types.none(array, index, _LANES), code


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, index_kind = signature.args[:2]
    assert kind.layout == "C"
    vector = {types.float32: _VECTOR, types.uint16: _HALVES}[kind.dtype]
    if isinstance(index_kind, types.BaseTuple):
        index = cgutils.unpack_tuple(builder, values[1])
    else:
        index = [context.cast(builder, values[1], index_kind, types.intp)]
    index += [cgutils.intp_t(0)] * (kind.ndim - len(index))
    array = context.make_array(kind)(context, builder, values[0])
    return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, index), vector.as_pointer())


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    """`repeated(number)`: it in every lane. Lanes stay as they are."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if value == _LANES:
            return values[0]
        first = builder.insert_element(_VECTOR(None), values[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))

    return _LANES(value if value == _LANES else types.float32), code


@intrinsic
def larger(_: Any, left: Any, right: Any) -> Any:
    """`larger(lanes, lanes)`, lane by lane."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return _LANES(_LANES, _LANES), code


def _define(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=["contract"])

        return _LANES(_LANES, _LANES), code

    def implementation(left: Any, right: Any) -> Any:
        def either_may_be_a_number(left: Any, right: Any) -> Any:
            return apply(repeated(left), repeated(right))

        return either_may_be_a_number if _LANES in (left, right) else None

    for one in operators:
        overload(one)(implementation)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)
