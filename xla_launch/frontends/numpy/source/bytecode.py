"""Quick questions about a code object, answered from its bytecode without reading its source.

The likely gain of every imported function is estimated, so that estimate only counts opcode bytes
and decodes no instruction.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_OPTIMIZED
from types import CodeType

_OTHER, _FOR, _BACK, _ARITHMETIC, _CALL, _DEFINE = range(6)
# The names of code objects that hold only an expression, and so can have no hook.
_COMPREHENSIONS = frozenset({"<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"})
_EXPRESSIONS = _COMPREHENSIONS | {"<lambda>", "__annotate__"}
_SUSPENDS = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
# Since Python 3.14 a subscript is a binary operation too.
_SUBSCRIPT = bytes([dis.opmap["BINARY_OP"], 26])

_KIND_OF = {"FOR_ITER": _FOR, "BINARY_OP": _ARITHMETIC, "MAKE_FUNCTION": _DEFINE}


def _kind(opname: str) -> int:
    if "JUMP_BACKWARD" in opname and "NO_INTERRUPT" not in opname:
        return _BACK
    if opname.startswith(("CALL", "COMPARE_OP", "UNARY_")):
        return _CALL
    return _KIND_OF.get(opname, _OTHER)


_KINDS = bytes(map(_kind, dis.opname[:256]))


class LikelyGain:
    """Levels of how likely code is to gain from hooks, from least to most.

    It is a guess, and a wrong one changes no result.
    """

    NONE, OPERATIONS, LOOP, ARITHMETIC, NUMERIC_LOOP = range(5)


def likely_gain(code: CodeType, *, nested: bool = True) -> int:
    """Estimate the code's likely gain. With `nested`, take the best of its inner functions too."""
    instructions = code.co_code
    kinds = instructions[::2].translate(_KINDS)
    loops = _FOR in kinds or _BACK in kinds
    has_range = "range" in code.co_names and (loops or has_loop(code))
    if has_range or (loops and _loop_computes(instructions, kinds)):
        return LikelyGain.NUMERIC_LOOP
    if _ARITHMETIC in kinds and _computes(instructions, kinds):
        best = LikelyGain.ARITHMETIC
    elif loops:
        best = LikelyGain.LOOP
    else:
        best = LikelyGain.OPERATIONS if _CALL in kinds or _ARITHMETIC in kinds else LikelyGain.NONE
    if _DEFINE in kinds:
        best = max([best, *map(likely_gain, _comprehensions(code))])
    if nested and _DEFINE in kinds:
        return max([best, *map(likely_gain, inner_definitions(code))])
    return best


def has_loop(code: CodeType) -> bool:
    kinds = code.co_code[::2].translate(_KINDS)
    return _FOR in kinds or _BACK in kinds or (_DEFINE in kinds and bool(_comprehensions(code)))


def _comprehensions(code: CodeType) -> list[CodeType]:
    """Return the code's comprehensions that are not compiled in line."""
    return [x for x in code.co_consts if type(x) is CodeType and x.co_name in _COMPREHENSIONS]


def _loop_computes(instructions: bytes, kinds: bytes) -> bool:
    """Whether the stretch of bytecode that holds the loops does arithmetic."""
    # No opcode marks the start of a `while` loop, so one is taken to start with the code.
    start = kinds.find(_FOR) if 0 <= kinds.find(_FOR) < kinds.find(_BACK) else 0
    end = kinds.rfind(_BACK) + 1
    return _computes(instructions[2 * start : 2 * end], kinds[start:end])


def _computes(instructions: bytes, kinds: bytes) -> bool:
    """Whether the bytecode has at least two binary operations other than subscripts."""
    return kinds.count(_ARITHMETIC) - instructions.count(_SUBSCRIPT) >= 2


def inner_definitions(code: CodeType) -> list[CodeType]:
    """Return the code of the functions and classes that `code` itself defines."""
    return [x for x in code.co_consts if type(x) is CodeType and x.co_name not in _EXPRESSIONS]


def is_plain_function(code: CodeType) -> bool:
    """Whether the code is the body of a `def` that is neither a generator nor a coroutine."""
    return code.co_flags & (CO_OPTIMIZED | _SUSPENDS) == CO_OPTIMIZED and code.co_name[:1] != "<"


def is_numeric_generator(code: CodeType) -> bool:
    """Whether the code is the body of a generator function with a loop that computes."""
    is_generator = code.co_flags & _SUSPENDS == CO_GENERATOR and code.co_name[:1] != "<"
    return is_generator and likely_gain(code) == LikelyGain.NUMERIC_LOOP


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield every code object inside `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def method_receivers(code: CodeType) -> set[str]:
    """Return the names for which `name.f()` was compiled as a method call."""
    found: set[str] = set()
    for part in (code, *nested_code(code)):
        loaded = None
        for instruction in dis.get_instructions(part):
            if isinstance(loaded, str) and _loads_method(instruction):
                found.add(loaded)
            if instruction.opname != "EXTENDED_ARG":
                loaded = _variable_loaded(instruction)
    return found


def _loads_method(instruction: dis.Instruction) -> bool:
    if sys.version_info < (3, 12):
        return instruction.opname == "LOAD_METHOD"
    return instruction.opname == "LOAD_ATTR" and bool((instruction.arg or 0) & 1)


def _variable_loaded(instruction: dis.Instruction) -> object:
    """Return the name of the variable that the instruction leaves on top of the stack, or None."""
    opname, name = instruction.opname, instruction.argval
    if "LOAD_FAST" in opname:
        return name[-1] if isinstance(name, tuple) else name
    return name if opname.endswith(("LOAD_GLOBAL", "LOAD_NAME", "DEREF")) else None


def imports_jax(code: CodeType, *, nested: bool = True) -> bool:
    """Whether the code has a statement that imports JAX. `nested` includes its inner functions."""
    if "jax" in "".join(code.co_names) and any(map(_is_jax_import, dis.get_instructions(code))):
        return True
    return nested and any(map(imports_jax, inner_definitions(code)))


def _is_jax_import(instruction: dis.Instruction) -> bool:
    return instruction.opname == "IMPORT_NAME" and instruction.argval.partition(".")[0] == "jax"
