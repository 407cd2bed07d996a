"""The text of formulas: R's spellings, ``.``, and the split into outcomes and terms."""

import ast
import keyword
import re
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import patsy

#: The source of each factor of a term; the intercept has none.
Term = tuple[str, ...]

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_SPELLING = re.compile(rf"({_STRING})|`([^`]*)`|(\^)|(?<![\w.])([^\W\d]\w*\.[\w.]*)")
_DOT = re.compile(r"(?<![\w.)\]])\.(?![\w.])")


def caller_namespace(eval_env: Any, depth: int) -> Mapping[str, Any]:
    """The names that a formula may use: those of the frame `depth` calls above the caller.

    `eval_env` is statsmodels' option: 1 for that frame, 2 for its caller and so on; -1 for no
    names; or a namespace.
    """
    if eval_env is not None and not isinstance(eval_env, int):
        return getattr(eval_env, "namespace", eval_env)
    if eval_env == -1:
        return {}
    frame = sys._getframe(depth + max(eval_env or 1, 1))  # noqa: SLF001
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def split(formula: Any, columns: Sequence[str]) -> tuple[list[str], str]:
    """The outcomes' expressions and the right-hand side, in Python's spelling."""
    if not isinstance(formula, str):
        raise ValueError(f"A formula must be text such as 'y ~ x', not {type(formula).__name__}.")
    text = _SPELLING.sub(lambda match: _respell(match, columns), " ".join(formula.splitlines()))
    skeleton = _skeleton(text)
    if skeleton.count("~") != 1:
        raise ValueError(f"The formula {formula!r} needs exactly one '~', as in 'y ~ x'.")
    tilde = skeleton.index("~")
    return _pieces(text[:tilde], r"[^+]+"), text[tilde + 1 :].strip()


def split_absorbed(right: str) -> tuple[str, list[tuple[str, ...]]]:
    """A right-hand side without what follows ``|``, and the columns of each factor there."""
    skeleton = _skeleton(right, hide_groups=True)
    if "|" not in skeleton:
        return right, []
    bar = skeleton.index("|")
    factors = list(map(_crossed_columns, _pieces(right[bar + 1 :], r"[^+]+") or [""]))
    if not all(factors) or not right[:bar].strip():
        raise ValueError(
            "Write the terms before '|' and the factors after it: 'y ~ x | id + year'."
        )
    return right[:bar].strip(), factors


class RandomText(NamedTuple):
    """A term such as ``(1 + x | a)``, which is not correlated if written with ``||``."""

    right: str
    grouping: tuple[str, ...]
    is_correlated: bool


def split_random(right: str) -> tuple[str, list[RandomText]]:
    """A right-hand side without its random terms, and those. ``a/b`` gives ``a`` and ``a:b``."""
    fixed, found = [], []
    for piece in _pieces(right, r"[+-]?[^+-]+"):
        term = piece.removeprefix("+").strip()
        inside = _skeleton(term[1:-1], hide_groups=True)
        if not (
            term.startswith("(") and term.endswith(")") and "|" in inside and ")" not in inside
        ):
            fixed.append(piece)
            continue
        effects, groups = term[1 : inside.index("|") + 1], term[inside.rindex("|") + 2 : -1]
        if not (effects.strip() and groups.strip()):
            raise ValueError(
                f"Write {term} with the effects and then the groups: (1 + x | school)."
            )
        grouping: tuple[str, ...] = ()
        for level in _pieces(groups, r"[^/]+"):
            grouping += _crossed_columns(level)
            found.append(RandomText(effects.strip(), grouping, "||" not in inside))
    return (" ".join(fixed).removeprefix("+") or "1", found) if found else (right, [])


def has_random_terms(formula: Any) -> bool:
    """Whether a formula has a term such as ``(1 | a)``."""
    return (
        isinstance(formula, str) and "|" in formula and bool(split_random(split(formula, ())[1])[1])
    )


def _crossed_columns(factor: str) -> tuple[str, ...]:
    return tuple(map(_grouping_column, _pieces(re.sub(r"\*\*", ":", factor), r"[^:]+")))


def _pieces(text: str, pattern: str) -> list[str]:
    """The stretches of `text` that match a pattern outside brackets and strings."""
    matches = re.finditer(pattern, _skeleton(text, hide_groups=True))
    return [piece for match in matches if (piece := text[match.start() : match.end()].strip())]


def _grouping_column(source: str) -> str:
    bare = re.sub(r"^(?:C|factor)\(\s*(.*?)\s*\)$", r"\1", source)
    if quoted := re.fullmatch(rf"Q\(({_STRING})\)", bare):
        return str(ast.literal_eval(quoted.group(1)))
    if not bare.isidentifier():
        raise ValueError(
            f"Cannot group by {source!r}. After '|' come columns, which a:b crosses. For anything "
            "else, compute a column first."
        )
    return bare


def terms(right: str, dot: Sequence[str]) -> tuple[list[Term], list[str]]:
    """The terms of a right-hand side, and the factors that it mentions only to remove them."""
    _refuse_misleading_operators(right)
    for match in reversed(list(_DOT.finditer(_skeleton(right)))):
        right = right[: match.start()] + _sum([_quote(name) for name in dot]) + right[match.end() :]
    kept = _parse(right)
    skeleton = _skeleton(right)
    if not re.search(r"-\s*[^\s01]", skeleton):  # nothing but the intercept is removed
        return kept, []
    added = "".join("+" if mark == "-" else c for mark, c in zip(skeleton, right, strict=True))
    used = {factor for term in kept for factor in term}
    return kept, [factor for term in _parse(added) for factor in term if factor not in used]


def constraints(hypothesis: Any, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """R and q of the hypothesis ``R @ params = q``, in any form that statsmodels takes."""
    if isinstance(hypothesis, str):
        hypothesis = _with_parameter_names(hypothesis, names)
    try:
        parsed = patsy.DesignInfo(list(names)).linear_constraint(hypothesis)
    except (patsy.PatsyError, ValueError) as error:
        raise ValueError(
            f"Cannot read the hypothesis: {error}\nThe parameters are {', '.join(names)}."
        ) from None
    return parsed.coefs, parsed.constants.ravel()


def _with_parameter_names(hypothesis: str, names: Sequence[str]) -> str:
    """Accept a term as it was typed in the formula, which patsy has since respelled."""
    if not any("^" in name or "`" in name for name in names):
        hypothesis = _SPELLING.sub(lambda match: _respell(match, ()), hypothesis)
    for name in (name for name in names if " " in name and name not in hypothesis):
        loose = r"\s*".join(map(re.escape, name.split()))
        hypothesis = re.sub(loose, name.replace("\\", "\\\\"), hypothesis)
    return hypothesis


def _parse(right: str) -> list[Term]:
    try:
        description = patsy.ModelDesc.from_formula(right)
    except patsy.PatsyError as error:
        raise ValueError(
            f"Cannot read the formula: {error}\n"
            "Put a column name that has spaces or symbols in backticks: `my column`."
        ) from None
    except RecursionError:
        raise ValueError("The formula has too many terms to read. Write '.' for them.") from None
    return [tuple(factor.code for factor in term.factors) for term in description.rhs_termlist]


def _respell(match: re.Match[str], columns: Sequence[str]) -> str:
    _, backticked, caret, dotted = match.groups()
    if caret:
        return "**"
    if backticked is not None:
        is_misread = keyword.iskeyword(backticked) and _is_in_code(match)
        return f"Q({backticked!r})" if is_misread else _quote(backticked)
    if dotted in columns:
        return _quote(dotted)
    return "factor" if dotted == "as.factor" else match.group()


def _is_in_code(match: re.Match[str]) -> bool:
    """Whether a name is part of a Python expression, and not a whole factor."""
    before = re.sub(r"`[^`]*`", "_", match.string[: match.start()])
    after = match.string[match.end() :].lstrip()
    # A mark put in the name's place is blanked if it stands inside a call.
    return _skeleton(before + "?").endswith("_") or after.startswith((".", "["))


def _quote(name: str) -> str:
    return name if name.isidentifier() else f"Q({name!r})"


def _sum(names: Sequence[str]) -> str:
    """Add names in nested groups, since patsy recurses once per plus sign."""
    if len(names) > 64:
        return f"({_sum(names[: len(names) // 2])} + {_sum(names[len(names) // 2 :])})"
    return f"({' + '.join(names) or 1})"


def _skeleton(text: str, hide_groups: bool = False) -> str:
    """`text` with strings and the insides of calls blanked, leaving the formula's operators."""
    text = re.sub(_STRING, lambda match: "_" * len(match.group()), text)
    marks = []
    depth = 0
    previous = ""
    for character in text:
        is_call = previous.isalnum() or previous in ("_", ")", "]")
        if character in "[{" or (character == "(" and (depth or is_call or hide_groups)):
            depth += 1
        marks.append("_" if depth else character)
        if depth and character in ")]}":
            depth -= 1
        if not character.isspace():
            previous = character
    return "".join(marks)


def _refuse_misleading_operators(right: str) -> None:
    skeleton = _skeleton(right)
    if "|" in skeleton:
        raise ValueError(
            "'|' has no meaning there. For fixed effects write 'y ~ x | id', and for random ones "
            "'y ~ x + (1 | id)'."
        )
    if re.search(r"(?<![\w.])offset\s*\(", right):
        raise ValueError("Give an offset as an option, offset='column', not in the formula.")
    power = re.search(r"(\([^()+*]*\)|\w[\w.]*)\s*\*\*\s*([\w.]+)", skeleton)
    if power and power.group(1).strip("( )") != ".":
        base = right[power.start(1) : power.end(1)]
        raise ValueError(
            f"In a formula, {base}**{power.group(2)} means {base} crossed with itself, which is "
            f"just {base}. For the power, write I({base}**{power.group(2)})."
        )
