"""A vector of 16 floats as a Numba type.

Layers of a few dozen units are too small for BLAS, which spends its time packing them, and for the automatic
vectoriser, which spends it in loop prologues. LLVM maps these vectors to whatever registers the processor has.
Offsets are not checked, so arrays must be flat, contiguous float32 and padded to whole vectors.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 16
# Numba supplies an intrinsic's first argument, which its type annotations do not say.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_ZEROS = ir.Constant(_VECTOR, [0.0] * LANES)


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: LanesType) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_LANES = LanesType()
_FLOATS = types.float32[::1]


def _lowered(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """What an intrinsic returns. `emit` gets the builder and the arguments, with an array as its data pointer."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        result = emit(builder, *values)
        return context.get_dummy_value() if signature.return_type == types.void else result

    return signature, generate


def _address(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_ZEROS, number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INDEX, LANES), [0] * LANES))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments, fastmath=("reassoc", "contract"))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """array[offset : offset + LANES]"""
    return _lowered(_LANES(_FLOATS, types.intp), lambda b, data, at: b.load(_address(b, data, at), align=4))


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """array[offset : offset + LANES] = vector"""
    signature = types.void(_FLOATS, types.intp, _LANES)
    return _lowered(signature, lambda b, data, at, value: b.store(value, _address(b, data, at), align=4))


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """The number in every lane."""
    return _lowered(_LANES(types.float32), _spread)


@intrinsic
def spread_at(_: Any, array: Any, offset: Any) -> Any:
    """array[offset] in every lane."""
    return _lowered(_LANES(_FLOATS, types.intp), lambda b, data, at: _spread(b, b.load(b.gep(data, [at]))))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c"""
    return _lowered(_LANES(_LANES, _LANES, _LANES), lambda builder, *abc: _call(builder, "fmuladd", _VECTOR, *abc))


@intrinsic
def times(_: Any, a: Any, b: Any) -> Any:
    return _lowered(_LANES(_LANES, _LANES), lambda builder, x, y: builder.fmul(x, y))


@intrinsic
def where_positive(_: Any, test: Any, vector: Any) -> Any:
    """The vector, with 0 in the lanes where `test` is 0 or less. A NaN passes, so that divergence shows."""
    signature = _LANES(_LANES, _LANES)
    return _lowered(signature, lambda b, x, y: b.select(b.fcmp_ordered("<=", x, _ZEROS), _ZEROS, y))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return _lowered(types.float32(_LANES), lambda b, x: _call(b, "vector.reduce.fadd", _FLOAT, _FLOAT(0), x))
