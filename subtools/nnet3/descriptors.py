"""Kaldi's descriptors, which say what a node takes as its input: `Append(Offset(tdnn1, -1), tdnn1)`."""

import math
import re
from typing import Any

from subtools.errors import UserError

DEEPEST = 20

Descriptor = str | tuple[Any, ...]  # A node's name or a number, or an operation and its arguments.


def parse(text: str) -> Descriptor:
    stack: list[list[Descriptor]] = [[]]
    for word, opens in re.findall(r"([^\s(),]++|\))(\s*\()?", text):
        if len(stack) > DEEPEST or (word == ")" and (opens or len(stack) == 1)):
            break
        if word == ")":
            finished = tuple(stack.pop())
            stack[-1].append(finished)
        elif opens:
            stack.append([word])
        else:
            stack[-1].append(word)
    else:
        if len(stack) == len(stack[0]) == 1:
            return stack[0][0]
    raise UserError(f"cannot read the descriptor {text[:80]!a}")


def show(descriptor: Descriptor) -> str:
    if isinstance(descriptor, str):
        return descriptor
    return f"{descriptor[0]}({', '.join(map(show, descriptor[1:]))})"[:200]


def integer(word: Descriptor) -> int:
    if not re.fullmatch(r"-?[0-9]{1,9}", text := show(word)):
        raise UserError(f"expected an integer, found {text!a}")
    return int(text)


def real(word: Descriptor) -> float:
    try:
        if math.isfinite(number := float(show(word))):
            return number
    except ValueError:
        pass
    raise UserError(f"expected a number, found {show(word)!a}")
