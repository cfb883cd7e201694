"""Results on standard output."""

import json
import math
from typing import Any


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(_strict(result)))


def _strict(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(rows: dict[str, str]) -> None:
    width = max(map(len, rows))
    for label, value in rows.items():
        print(f"{label:<{width}}  {value}")
