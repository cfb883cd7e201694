"""Settings from their layers: defaults < preset < TOML file < flags."""

import difflib
import tomllib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import tomli_w

from reinlm.errors import UserError
from reinlm.settings import PRESETS, SETTINGS, Settings, checked


def read_config(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read the config file {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}.") from error
    values = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in SETTINGS:
            (nearest,) = difflib.get_close_matches(name, SETTINGS, n=1, cutoff=0)
            raise UserError(f"{path}: unknown setting {key!r}. The nearest one is {nearest!r}.")
        values[name] = checked(name, value, label=f"{path}: {key}")
    return values


def layered(base: Settings, chosen: dict[str, Any]) -> Settings:
    """Lay the chosen preset, then the other chosen values, over `base`."""
    preset = checked("preset", chosen.get("preset", base.preset))
    from_preset = PRESETS[preset] if preset != base.preset else {}
    return replace(base, **{**from_preset, **chosen})


def as_toml(settings: Settings) -> str:
    return tomli_w.dumps(asdict(settings))
