"""A progress bar that appears only once a job has proved to be long."""

from typing import Any

from tqdm import tqdm


def progress_bar(
    description: str, unit: str, total: int | None = None, enabled: bool = True
) -> Any:
    """A bar on standard error, which clears itself when it is closed."""
    return tqdm(
        desc=description, unit=f" {unit}", total=total, delay=3, leave=False, disable=not enabled
    )
