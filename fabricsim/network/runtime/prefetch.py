"""Lets a kernel ask for a record before it needs it, which hides the wait for memory on large fabrics."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable

from fabricsim.network.runtime.tables import CACHE_LINE_BYTES, Record

# LLVM's arguments: for writing, to be kept in the nearest cache, of data.
_FOR_WRITING, _KEEP_NEAR, _DATA = 1, 3, 1


def prefetch(record: Record, line: int = 0) -> None:
    """Start to bring one line of a record into the processor's cache. Uncompiled, this does nothing."""


@type_callable(prefetch)  # type: ignore[untyped-decorator]
def _type_of_prefetch(context: Any) -> Any:
    return lambda record, line=0: types.none


@lower_builtin(prefetch, types.Record, types.Integer)  # type: ignore[untyped-decorator]
@lower_builtin(prefetch, types.Record)  # type: ignore[untyped-decorator]
def _compiled_prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = builder.bitcast(values[0], cgutils.voidptr_t)
    if len(values) > 1:
        address = builder.gep(address, [builder.mul(values[1], values[1].type(CACHE_LINE_BYTES))])
    options = [cgutils.int32_t(option) for option in (_FOR_WRITING, _KEEP_NEAR, _DATA)]
    function_type = ir.FunctionType(ir.VoidType(), [address.type, *(option.type for option in options)])
    builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type), [address, *options])
    return context.get_dummy_value()
