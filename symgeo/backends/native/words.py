"""Write loops over 64-bit words in Python's own notation, and get them as LLVM IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from llvmlite import ir

WORD, REAL = ir.IntType(64), ir.DoubleType()
Operand: TypeAlias = "Word | int"


def _operator(instruction: str, *options: str) -> Callable[[Word, Operand], Word]:
    def apply(self: Word, other: Operand) -> Word:
        emit = getattr(self.code.builder, instruction)
        return Word(self.code, emit(*options, self.value, _value(other)))

    return apply


def _value(operand: Operand) -> Any:
    return operand.value if isinstance(operand, Word) else WORD(operand)


class Word:
    """An integer, an address or the bits of a double. `address[i]` is the i-th word there."""

    def __init__(self, code: Function, value: Any) -> None:
        self.code, self.value = code, value

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __lt__, __ge__ = _operator("icmp_signed", "<"), _operator("icmp_signed", ">=")
    equals, differs = _operator("icmp_signed", "=="), _operator("icmp_signed", "!=")

    def pointer(self, to: Any) -> Any:
        return self.code.builder.inttoptr(self.value, to.as_pointer())

    def _slot(self, index: Operand) -> Any:
        return self.code.builder.gep(self.pointer(WORD), [_value(index)])

    def __getitem__(self, index: Operand) -> Word:
        return Word(self.code, self.code.builder.load(self._slot(index), align=1))

    def __setitem__(self, index: Operand, word: Operand) -> None:
        self.code.builder.store(_value(word), self._slot(index), align=1)

    def byte(self, index: Word) -> Word:
        builder = self.code.builder
        return Word(
            self.code, builder.zext(builder.load((self + index).pointer(ir.IntType(8))), WORD)
        )


class Variable:
    def __init__(self, code: Function, first: Operand) -> None:
        self._code = code
        with code.builder.goto_entry_block():
            self._slot = code.builder.alloca(WORD)
        self.set(first)

    def get(self) -> Word:
        return Word(self._code, self._code.builder.load(self._slot))

    def set(self, word: Operand) -> None:
        self._code.builder.store(_value(word), self._slot)


class Function:
    """A function of some words, being written. A `for` or `with` body is written once."""

    def __init__(self, name: str, arguments: int) -> None:
        self._module = ir.Module()
        signature = ir.FunctionType(ir.VoidType(), [WORD] * arguments)
        function = ir.Function(self._module, signature, name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Word(self, argument) for argument in function.args]

    def range(self, stop: Word, step: int = 1) -> Iterator[Word]:
        counter = Variable(self, 0)
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        index = counter.get()
        self.builder.cbranch((index < stop).value, body, after)
        self.builder.position_at_end(body)
        yield index
        counter.set(index + step)
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def when(self, condition: Word) -> AbstractContextManager[Any]:
        return self.builder.if_then(condition.value)

    def either(self, condition: Word) -> AbstractContextManager[Any]:
        return self.builder.if_else(condition.value)

    def minimum(self, a: Word, b: Operand) -> Word:
        return Word(self, self.builder.select((a < b).value, a.value, _value(b)))

    def call(self, address: Word, *arguments: Word, returns: Any = None) -> Any:
        signature = ir.FunctionType(returns or ir.VoidType(), [WORD] * len(arguments))
        return self.builder.call(address.pointer(signature), [a.value for a in arguments])

    def copy(self, into: Word, source: Word, words: Word) -> None:
        pointers = [address.pointer(ir.IntType(8)) for address in (into, source)]
        memcpy = self._module.declare_intrinsic("llvm.memcpy", [p.type for p in pointers] + [WORD])
        self.builder.call(memcpy, [*pointers, (words * 8).value, ir.IntType(1)(0)])

    def fill(self, into: Word, word: Word, count: int) -> None:
        """Store `count` copies of a word in one instruction."""
        vector = ir.VectorType(WORD, count)(ir.Undefined)
        for place in range(count):
            vector = self.builder.insert_element(vector, word.value, WORD(place))
        self.builder.store(vector, into.pointer(vector.type), align=8)

    def finish(self) -> str:
        self.builder.ret_void()
        return str(self._module)
