"""Time zones by name, whichever library made them."""

import datetime
import re
import zoneinfo
from typing import Any


def plain_zone(zone: datetime.tzinfo | None) -> Any:
    """A zone's IANA name, or its fixed offset in seconds; the zone itself if it has neither."""
    if zone is None:
        return None
    if (offset := zone.utcoffset(None)) is not None:
        return offset.total_seconds()
    # zoneinfo and pytz print the name; dateutil prints the path of the zone's file.
    name = re.sub(r"^tzfile\('(?:.*zoneinfo/)?(.*)'\)$", r"\1", str(zone))
    try:
        return zoneinfo.ZoneInfo(name).key
    except KeyError, ValueError:
        return zone


def zone_of(plain: Any) -> Any:
    """The zone that `plain_zone` described."""
    if isinstance(plain, float | int):
        return datetime.timezone(datetime.timedelta(seconds=plain))
    return plain
