"""Writing results and posteriors to files, with or without their rows."""

import copy
import os
import pickle
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from glmlinks.data.dataset import Dataset
from glmlinks.storage import pickles
from glmlinks.storage.codec import Storable, restore


class Saved(Storable):
    """Results or a posterior, which can be written to a file with or without their rows."""

    model: Any

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Write to a file, which every later release opens.

        Parameters
        ----------
        fname : path or binary file
            An existing file stays whole if saving fails.
        remove_data : bool
            Store no rows; see `remove_data`. This object itself keeps its rows.
        """
        stored = copy.copy(self)
        if remove_data:
            stored.remove_data()
        content = pickle.dumps(stored, protocol=5)
        if hasattr(fname, "write"):
            fname.write(content)
            return
        path = Path(fname).resolve()
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            Path(folder, "new").write_bytes(content)
            os.replace(Path(folder, "new"), path)

    @staticmethod
    def load(fname: Any) -> Any:
        """Read what `save` wrote. Like any pickle it can run code, so open only files you trust.

        Parameters
        ----------
        fname : path or binary file
        """
        content = fname.read() if hasattr(fname, "read") else Path(fname).read_bytes()
        return restore(*pickles.contents(content, getattr(fname, "name", fname)))

    def remove_data(self) -> None:
        """Drop the rows. Summaries, Wald tests and predictions for new data still work."""
        if self.model.dataset.rows is not None:
            pickles.refuse_rows_in_formula(self.model.spec, self.model.dataset.sample.totals.rows)
        self._record_all()
        spec = self.model.spec
        spec = replace(spec, random=spec.random.without_labels()) if spec.random else spec
        model = self.model.clone(Dataset(spec, self.model.dataset.dropped))
        state = self.stored_state() | {"model": model}
        state.get("settings", {}).pop("labels", None)
        self.__dict__ = vars(self.from_state(state))

    def _record_all(self) -> None:
        """Compute whatever must outlive the rows."""
        raise NotImplementedError
