"""Turn LLVM IR into a function in this process, through the disk cache."""

from __future__ import annotations

import contextlib
import functools
import platform
import threading
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from symgeo.backends import cache

_compiling = threading.Lock()
_addresses: dict[str, int] = {}


@functools.cache
def _processor() -> tuple[str, str, str]:
    features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


@functools.cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = _processor()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=1, jit=True)


@functools.cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


@functools.cache
def vector_function(name: str, arguments: int) -> str | None:
    """The symbol of a C function on four doubles at once, where the GNU C library has one."""
    if "+avx2" in _processor()[2]:
        with contextlib.suppress(RuntimeError):
            llvm.load_library_permanently("libmvec.so.1")
    symbol = f"_ZGVdN4{'v' * arguments}_{name}"
    return symbol if llvm.address_of_symbol(symbol) else None


def _host_key(key: str) -> str:
    host = llvmlite.__version__, _processor(), platform.libc_ver(), vector_function("sin", 1)
    return f"{key} {host}"


def is_cached(key: str) -> bool:
    return cache.holds("machine-code", _host_key(key))


def compile_object(text: str, optimise: bool) -> bytes:
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = _processor()[0], str(_machine().target_data)
    module.verify()
    if optimise:
        passes = llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options(1))
        passes.getModulePassManager().run(module, passes)
    return _machine().emit_object(module)


def address(key: str, source: Callable[[str], str], *, optimise: bool = False) -> int:
    """Where the function is that `source(name)` defines. `key` stands for that source."""
    name = f"symgeo_{key}"
    with _compiling:
        if name not in _addresses:
            code = cache.remember_bytes(
                "machine-code", _host_key(key), lambda: compile_object(source(name), optimise)
            )
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _addresses[name] = _engine().get_function_address(name)
    return _addresses[name]
