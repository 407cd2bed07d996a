"""Numerical building blocks that know no statistical model."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: An array, or a number that broadcasts against one.
Numeric: TypeAlias = Any
