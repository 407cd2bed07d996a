"""What a saved file must go on reporting, as plain numbers."""

import numpy as np

import glmlinks as gl
from tests.support import simulated

DATA = simulated(240).assign(
    skewed=lambda data: np.exp(2 * data["z"]), share=lambda data: 0.5 + data["unit"] % 4
)


def exog(data):
    return np.column_stack([np.ones(len(data)), data["x"], data["z"]])


def reported(results):
    new = DATA.head(3) if results.model.spec.formula else exog(DATA.head(3))
    predicts, numbers = not results.model.family.no_probabilities, {"params": results.params}
    if predicts:
        numbers["new"] = results.get_prediction(new).conf_int()
    if isinstance(results, gl.Results):
        numbers |= {"errors": results.bse, "intervals": results.conf_int()}
        numbers["statistics"] = [results.llf, results.llnull, results.nobs, results.scale]
    if predicts and results.model.dataset.rows is not None:
        numbers["effect_errors"] = results.get_margeff().margeff_se
        numbers["predictions"] = np.ravel(results.predict())[:3]
        if isinstance(results, gl.bayes.Posterior):
            numbers["criteria"] = [float(results.dic()), float(results.log_marginal_likelihood())]
    return {name: np.ravel(values).astype(float).tolist() for name, values in numbers.items()}
