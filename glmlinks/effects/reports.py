"""Predictions, marginal effects and contrasts, for fits and posteriors alike."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from glmlinks.data.messages import check_choice
from glmlinks.effects import contrasts
from glmlinks.effects import quantities as q
from glmlinks.effects.marginal import SLOPE_LABELS, Effects, Planner
from glmlinks.effects.predictions import Prediction, of_design_rows
from glmlinks.effects.predictor import Predictor
from glmlinks.effects.queries import PLACES, Subject, ask, refuse_stray_offset
from glmlinks.effects.scenarios import Rows
from glmlinks.effects.selection import successes_of
from glmlinks.effects.variables import Variables
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.uncertainty import IDENTITY
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import serial_blas
lazy from glmlinks.data.distributed import lazy_per_row
lazy from glmlinks.effects import curves


class Reports:
    """The reports that fits and posteriors share."""

    @property
    def _subject(self) -> Subject:
        raise NotImplementedError

    def coefficients(self) -> Estimates:
        """The parameters as a table of estimates, which can be plotted and compared."""
        raise NotImplementedError

    def nlcom(self, function: Callable[[pd.Series], Any]) -> Estimates:
        """Any function of the parameters: by the delta method, or over the draws.

        Parameters
        ----------
        function : callable
            From the Series of the parameters to a number, or to a dict, Series or array of them.

        Returns
        -------
        Estimates

        Examples
        --------
        >>> import glmlinks as gl
        >>> results = gl.logit("inlf ~ exper + I(exper**2)", gl.datasets.load("mroz")).fit()
        >>> peak = results.nlcom(lambda b: -b["exper"] / (2 * b["I(exper ** 2)"]))
        """
        return self.coefficients().nlcom(function)

    def odds_ratios(
        self,
        alpha: float = 0.05,
        *,
        per: Mapping[str, float] | None = None,
        method: str | None = None,
    ) -> Estimates:
        """The exponentiated coefficients of a logit, without its intercept.

        Terms that share a variable with another are marked: their ratio is not that of a change
        in the variable. `contrast` gives that, and gives odds ratios under any link.

        Parameters
        ----------
        alpha : float
            One minus the level of the intervals.
        per : dict, optional
            For some numeric terms, the units that their ratio is for, as in ``{"age": 10}``.
        method : {"wald", "profile", "percentile"}, optional
            For a fit: that of the limits, as in ``conf_int``.

        Returns
        -------
        Estimates

        Examples
        --------
        >>> import glmlinks as gl
        >>> results = gl.logit("inlf ~ age + educ", gl.datasets.load("mroz")).fit()
        >>> ratios = results.odds_ratios(per={"age": 10}, method="profile")
        """
        return self._ratios("odds", alpha, per, method)

    def risk_ratios(
        self,
        alpha: float = 0.05,
        *,
        per: Mapping[str, float] | None = None,
        method: str | None = None,
    ) -> Estimates:
        """The exponentiated coefficients under the log link, without the intercept.

        Parameters
        ----------
        alpha, per, method
            As in `odds_ratios`.

        Examples
        --------
        >>> import glmlinks as gl
        >>> women = gl.datasets.load("contraception")
        >>> model = gl.BinomialModel.from_formula("use ~ urban + livch", women, link="log")
        >>> ratios = model.fit().risk_ratios()
        """
        return self._ratios("risk", alpha, per, method)

    def hazard_ratios(
        self,
        alpha: float = 0.05,
        *,
        per: Mapping[str, float] | None = None,
        method: str | None = None,
    ) -> Estimates:
        """The exponentiated coefficients under the cloglog link, without the intercept.

        Parameters
        ----------
        alpha, per, method
            As in `odds_ratios`.
        """
        return self._ratios("hazard", alpha, per, method)

    def _ratios(self, kind: str, alpha: float, per: Any, method: str | None) -> Estimates:
        raise NotImplementedError

    def predict(
        self,
        data: Any = None,
        which: Any = "mean",
        given: Mapping[str, Any] | None = None,
        *,
        offset: Any = None,
        exog: Any = None,
        transform: bool = True,
    ) -> Any:
        """Predict probabilities.

        Parameters
        ----------
        data : DataFrame, dict or array, optional
            By default the rows of the fit. A row with a missing value gives NaN. A Dask
            DataFrame gives a lazy result.
        which : str or dict
            "mean" for the probability of each outcome, "linear" for its index. With several
            outcomes also an event such as ``{"y1": 1, "y2": 0}``, "any", "all", or "joint" for
            every pattern. For random intercepts also "conditional".
        given : dict, optional
            An event to condition on.
        offset : optional
            For new data. By default the column that the fit named.
        exog : optional
            statsmodels' name for `data`.
        transform : bool
            If false, `data` are rows of the design, to which the formula has been applied.

        Returns
        -------
        Series, DataFrame or ndarray
            A column for each outcome or pattern. Arrays in give an array out.
        """
        data = exog if data is None else data
        predictor, spec = self._subject.predictor(which, given), self._subject.dataset.spec
        if not transform and data is not None and spec.formula:
            predictor = of_design_rows(predictor)
            spec = predictor.spec
        task = Prediction(predictor, self._subject.uncertainty(which).params, which, given, offset)
        if data is None:
            refuse_stray_offset(offset)
            return self._subject.dataset.per_row(task.of_dataset, [t.label for t in task.targets])
        if hasattr(data, "map_partitions"):
            return lazy_per_row(data, task.of_data, [t.label for t in task.targets])
        frame = task.of_data(data)
        return frame if spec.formula or isinstance(data, pd.DataFrame) else frame.to_numpy()

    @serial_blas
    def get_prediction(
        self,
        data: Any = None,
        which: Any = "mean",
        given: Mapping[str, Any] | None = None,
        *,
        average: bool = False,
        by: Any = None,
        atexog: Mapping[Any, Any] | None = None,
        at: str | None = None,
        offset: Any = None,
        exog: Any = None,
    ) -> Estimates:
        """Predict probabilities with errors, and intervals that stay inside [0, 1].

        Parameters
        ----------
        data, which, given, offset, exog
            As in `predict`.
        average : bool
            Whether to average over the rows, with the weights of the fit.
        by : str, list of str or array, optional
            Average within these subgroups.
        atexog : dict, optional
            Set variables to a value, or to each of a list of values. A Series is one value for
            each row, and a function such as ``lambda x: x + 1`` shifts the observed values.
        at : {"mean", "median"}, optional
            Predict for one typical row, as in `get_margeff`.

        Returns
        -------
        Estimates
        """
        at = at or ("overall" if average or by is not None else "all")
        query = ask(
            self._subject, which, given, at, by, atexog, exog if data is None else data, offset
        )
        if atexog or at not in ("overall", "all"):
            query.note_offsets()
        kind = "index" if which == "linear" else "probability"
        title = f"{'Average predicted' if at == 'overall' else 'Predicted'} {kind}"
        risks = q.Risks(query.targets, unbounded=at != "overall", is_strict=at != "overall")
        if at != "overall":
            return query.table(risks.labels, query.by_row(risks), title, None)

        is_probability = query.targets[0].is_log

        def means(predictor: Predictor, rows: Rows, params: Array, order: int) -> tuple[Array, Any]:
            found = q.averages(predictor, rows, risks, params, order)
            return q.log_odds(*found) if is_probability else found

        numbers = query.pooled(means, q.LOG_ODDS if is_probability else IDENTITY)
        return query.table(risks.labels, numbers, title, None)

    @serial_blas
    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Mapping[Any, Any] | None = None,
        dummy: bool = True,
        count: bool = False,
        *,
        variables: str | Iterable[str] | None = None,
        by: Any = None,
        which: Any = "mean",
        given: Mapping[str, Any] | None = None,
    ) -> Estimates:
        """Marginal effects of each variable, through every term and equation that holds it.

        Numbers get slopes. Categories and booleans get changes from their base level. A jump
        gets a row beside the slope. A rounded number or a part of a date, such as
        ``date.dt.year``, is a variable of its own.

        Parameters
        ----------
        at : {"overall", "mean", "median", "zero", "all"}
            Average the effects over the rows; take them for one typical row; or give them for
            all rows. A typical row has numbers at that value before any transform, and
            categories at their shares.
        method : {"dydx", "eyex", "dyex", "eydx"}
            The slope, or an elasticity: "e" marks the side that changes in proportion. For a
            category, "ey" gives each row's log risk ratio, whose mean is not the log of the ratio
            that `contrast` gives.
        atexog : dict, optional
            Set variables to a value, or to each of a list of values. A Series is one value for
            each row, and a function such as ``lambda x: x + 1`` shifts the observed values.
        dummy : bool
            Whether a column that is always 0 or 1 gets the change from 0 to 1.
        count : bool
            Whether a column of whole numbers gets half the change from x - 1 to x + 1.
        variables : str or list of str, optional
            By default all. A column's name selects all rows that are made from it.
        by : str, list of str or array, optional
            Give the effects within these subgroups.
        which, given
            The probability or index that is affected, as in `predict`.

        Returns
        -------
        Estimates
        """
        check_choice("method", method, SLOPE_LABELS)
        query = ask(self._subject, which, given, at, by, atexog)
        chosen = query.chosen(variables)
        if query.predictor.absorbed and method.startswith("ey") and at == "overall":
            query.cells[:] = [
                (where, Rows(query.predictor.uncertain(rows.block), rows.fixed, rows.gaps), index)
                for where, rows, index in query.cells
            ]
            query.notes.append(
                "A probability of 0 has no log, so rows set aside are left out here."
            )
        planner = Planner(query.variables, method, dummy, count, at == "overall")
        planned = [effect for variable in chosen for effect in planner.effects(variable)]
        effects = Effects(query.targets, planned, method)
        if not effects.labels:
            raise ValueError("No chosen variable enters that probability, so there are no effects.")
        query.notes.extend(planner.notes(planned))
        query.note_offsets(variable.name for variable in chosen)

        def means(predictor: Predictor, rows: Rows, params: Array, order: int) -> tuple[Array, Any]:
            return q.averages(predictor, rows, effects, params, order)

        noun = "marginal effects" if method == "dydx" else "elasticities"
        title = (f"Average {noun}" if at == "overall" else noun).capitalize()
        numbers = query.by_row(effects) if at == "all" else query.pooled(means, IDENTITY)
        return query.table(effects.labels, numbers, title, 0.0)

    @serial_blas
    def contrast(
        self,
        values: Mapping[str, Any],
        reference: Mapping[str, Any] | str | None = None,
        measure: str = "difference",
        at: str = "overall",
        *,
        atexog: Mapping[Any, Any] | None = None,
        by: Any = None,
        which: Any = "mean",
        given: Mapping[str, Any] | None = None,
    ) -> Estimates:
        """Compare the risk at some values with that at others, under any link.

        Parameters
        ----------
        values : dict
            For each of some variables: a value, a Series with one for each row, or a function of
            the observed values, such as ``lambda x: x + 1``.
        reference : dict or "observed", optional
            By default categories and 0/1 columns are at their base level. Other numbers, and
            whatever is given row by row, are as observed.
        measure : {"difference", "ratio", "odds_ratio"}
            Ratios are tested against 1, and their intervals are made on the log scale.
        at : {"overall", "mean", "median", "zero"}
            "overall" compares risks that are averaged over the rows (a marginal contrast). The
            others compare those of one typical row (a conditional one).
        atexog, by, which, given
            As in `get_margeff`.

        Returns
        -------
        Estimates
        """
        check_choice("measure", measure, contrasts.MEASURES)
        check_choice("at", at, [place for place in PLACES if place != "all"])
        if which == "linear" and measure != "difference":
            raise ValueError("The index has differences only; ratios compare probabilities.")
        if isinstance(reference, str):
            check_choice("reference", reference, ["observed"])
            reference = {}
        sides = [dict(side) if isinstance(side, Mapping) else {} for side in (values, reference)]
        if not sides[0] or not isinstance(reference, Mapping | None):
            raise ValueError("Give values and reference as dicts, such as {'smoke': 1}.")
        query = ask(self._subject, which, given, at, by, atexog, sides=sides)
        table = contrasts.table(query, sides[0], None if reference is None else sides[1], measure)
        table.title += f" ({contrasts.kind(query.predictor, which, at)})"
        return table

    def treatment_effect(
        self, kind: str = "ate", measure: str = "difference", *, by: Any = None
    ) -> Estimates:
        """The causal effect of the endogenous outcome on the other, in a recursive model.

        Parameters
        ----------
        kind : {"ate", "att"}
            The average over all rows; or over the treated rows, given that they were treated.
        measure, by
            As in `contrast`.

        Returns
        -------
        Estimates
        """
        check_choice("kind", kind := str(kind).lower(), ["ate", "att"])
        check_choice("measure", measure, contrasts.MEASURES)
        spec = self._subject.dataset.spec
        if spec.recursion is None:
            raise ValueError(
                "A treatment effect needs a recursive BivariateModel, such as ['d ~ x + z', "
                "'y ~ d + x']. For a variable that is exogenous, use contrast."
            )
        cause, affected = (spec.outcomes[j] for j in spec.recursion)
        treated = {cause.name: cause.success}
        query = ask(
            self._subject,
            {affected.name: affected.success},
            treated if kind == "att" else None,
            "overall",
            by,
            None,
        )
        if kind == "att":
            only_treated = functools.partial(successes_of, spec.recursion[0])
            query.cells[:] = [
                (w, Rows(rows.block.map(only_treated), {}), i) for w, rows, i in query.cells
            ]
        query.notes[:] = [
            f"P({affected.event}) with {cause.name} set to {cause.success}, against "
            f"{cause.failure}, averaged over {'all' if kind == 'ate' else 'the treated'} rows."
        ]
        table = contrasts.table(query, treated, {cause.name: cause.failure}, measure)
        table.title = "Average treatment effect" + (" on the treated" if kind == "att" else "")
        return table

    def plot_effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: str = "mean",
        by: Any = None,
        observed: bool = True,
        which: Any = "mean",
        given: Any = None,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """Plot the predicted probability against each variable, with its confidence band.

        Categories are drawn as points, even if their levels are numbers. A variable that enters
        only through its logarithm gets a logarithmic axis.

        Parameters
        ----------
        variables : str or list of str, optional
            By default all, a panel each.
        at : {"mean", "median", "overall"}
            Where the other variables are held, as in `get_margeff`.
        by : str, list of str or array, optional
            Draw a curve for each of these subgroups.
        observed : bool
            Whether to add the observed shares, as hollow points that are not adjusted for the
            other variables, and a rug.
        which, given
            As in `predict`.
        alpha : float
        ax : matplotlib Axes or a list of them, optional

        Returns
        -------
        matplotlib Figure
        """

        def predict(atexog: Any, by: Any) -> Estimates:
            return self.get_prediction(None, which, given, atexog=atexog, at=at, by=by)

        known = Variables(
            self._subject.predictor(which, given).data_spec, self._subject.dataset.sample
        )
        observed = observed and which in ("mean", "conditional") and not given
        return curves.plot(self._subject, known, variables, predict, by, observed, alpha, ax)
