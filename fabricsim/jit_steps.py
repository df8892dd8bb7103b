"""Compiles a kernel's steps as parts of it, and loads cached kernels quickly. Both lean on Numba's internals.

Numba would optimise each step together with all that it calls, and turn it into machine code that nothing runs, and do
so again for each width of integer that it is given. For a kernel of a hundred steps that is most of the wait. Here a
step is only translated, once. The kernel that it ends up in is optimised as a whole.
"""

import functools
import gc
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba.core import caching, codegen, compiler, registry, types
from numba.core.runtime import rtsys
from numba.extending import lower_builtin, type_callable

_NARROW_INTEGERS = (types.int8, types.int16, types.int32, types.uint8, types.uint16, types.uint32)


def register_step(function: Callable[..., Any], is_inlined: bool) -> None:
    """Let compiled code call a plain function. Integers reach it with 64 bits."""
    translated = functools.cache(functools.partial(_translate, function, is_inlined))

    def signature_for(*given: Any) -> Any:
        return translated(tuple(_widened(argument) for argument in given)).signature

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        step = translated(signature.args)
        context.add_linking_libs(step.library.with_callees())
        return context.call_internal(builder, step.fndesc, signature, values)

    signature_for.pysig = inspect.signature(function)  # type: ignore[attr-defined]
    type_callable(function)(lambda context: signature_for)
    lower_builtin(function, types.VarArg(types.Any))(call)


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """Numba's compiler, with the kernel's steps hidden from other code, so that LLVM may reshape their calls."""

    def __init__(self, typing_context: Any, target_context: Any, library: Any, *others: Any) -> None:
        library = _Kernel(target_context.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *others)

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Compile with the garbage collector off, since it would search the compiler's objects again and again."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class QuickCache(caching.FunctionCache):  # type: ignore[misc]
    """Loads a kernel without first importing all that Numba could compile, which takes longer than a small run.

    Machine code needs only Numba's allocator. The compiler imports the rest by itself when a kernel is not cached.
    """

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


class _Kernel(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr and function.name.startswith("_ZN9fabricsim"):
                function.linkage = "internal"
        super()._optimize_final_module()


class _Translation(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A step as LLVM's text, which is neither optimised nor joined to the steps that it calls."""

    def with_callees(self) -> list[Any]:
        """Return this and all that it needs, each after a caller, as LLVM drops what nothing calls yet."""
        return list(dict.fromkeys([self, *self._linking_libraries]))

    def finalize(self) -> None:
        self._finalized = True

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


def _translate(function: Callable[..., Any], is_inlined: bool, argument_types: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", is_inlined
    typing_context, target_context = registry.cpu_target.typing_context, registry.cpu_target.target_context
    library = _Translation(target_context.codegen(), function.__qualname__)
    return compiler.compile_extra(typing_context, target_context, function, argument_types, None, flags, {}, library)


def _widened(given: Any) -> Any:
    plain = types.unliteral(given)
    return types.int64 if plain in _NARROW_INTEGERS else plain
