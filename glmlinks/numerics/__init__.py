"""Numerical building blocks that know no statistical model."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
#: An array, or a number that broadcasts against one.
type Numeric = Any
