"""Pickles around the plain values: a file's outer one, and those of the user's own objects."""

import contextlib
import io
import pickle
import types
import zoneinfo
from typing import Any, NamedTuple

from glmlinks.data.reading.times import zone_of
from glmlinks.data.specification import Specification

#: Fewer values than this may well be knots or levels, even if the data have as few rows.
_FEWEST_ROWS = 30


def contents(content: bytes, name: Any) -> tuple[int, Any]:
    """The format and the plain values of a file of ours."""
    try:
        call = _Opener(io.BytesIO(content)).load()
    except Exception:  # bytes that are no pickle fail in many ways
        call = None
    if not isinstance(call, _Restoration):
        raise ValueError(
            f"{name} is not a file that glmlinks saved, or it is "
            "incomplete. For a pickle of other objects, use pickle.load."
        )
    return call


class _Restoration(NamedTuple):
    """The call of `restore` that a file of ours consists of."""

    version: int
    plain: Any


class _Opener(pickle.Unpickler):
    """Stops at the first name in a pickle that is not ours, before any of its code has run."""

    _is_ours = False

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("glmlinks", "restore"):
            self._is_ours = True
            return _Restoration
        if not self._is_ours:
            raise pickle.UnpicklingError(f"{module}.{name}")
        return super().find_class(module, name)


def load_embedded(content: bytes) -> Any:
    """What `importable` stored."""
    return _WithoutPytz(io.BytesIO(content)).load()


class _WithoutPytz(pickle.Unpickler):
    """Reads pytz's zones, which format 1 holds if pandas 2 made them, as the standard ones."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "pytz", "_p":
                return lambda key, *offsets: zoneinfo.ZoneInfo(key)
            case "pytz", "_UTC":
                return lambda: zone_of(0)
            case "pytz", "FixedOffset":
                return lambda minutes: zone_of(60 * minutes)
        return super().find_class(module, name)


def refuse_rows_in_formula(spec: Specification, rows: int) -> None:
    """Refuse if a term holds an object of the user's with an entry for each of the `rows`."""
    for expression in spec.expressions:
        finder = _RowFinder(max(rows, _FEWEST_ROWS))
        # What cannot be pickled cannot reach a file either.
        with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
            finder.dump(expression.namespace)
        if finder.found:
            raise ValueError(
                f"{expression.name} needs a {finder.found} with an entry for every row, so the "
                "rows cannot be removed. Compute the term as a column of the data and use that."
            )


class _RowFinder(pickle.Pickler):
    """Goes through all that a pickle would hold, in search of so many rows."""

    def __init__(self, rows: int) -> None:
        super().__init__(io.BytesIO())
        self._rows, self.found = rows, ""

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, types.ModuleType | types.FunctionType):
            return "by name"
        shape = (
            (len(value),) if isinstance(value, list | tuple | dict) else getattr(value, "shape", ())
        )
        if isinstance(shape, tuple) and shape and shape[0] >= self._rows:
            self.found = type(value).__name__
            return "rows"
        return None


def importable(value: Any) -> bytes:
    """A user's own function or object, if another process could find it again."""
    name = getattr(value, "__qualname__", type(value).__qualname__)
    try:
        content = pickle.dumps(value, protocol=5)
    except Exception:
        content = b"__main__"
    if b"__main__" in content:
        raise pickle.PicklingError(
            f"Cannot store {name}: it cannot be imported from a module, so another process could "
            "not load it. Move it into a module, or compute its values as a column of the data."
        )
    return content
