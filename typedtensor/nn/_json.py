"""Reading an initializer from JSON: a name, or one name with its fields."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

from .._errors import ConfigError

Made = TypeVar("Made")


def read_variant(data: bytes, variants: Mapping[str, type[Made]]) -> Made:
    """An instance of the dataclass that `data` names."""
    try:
        # Given bytes, `json` tells UTF-8, UTF-16 and UTF-32 apart, with or without a mark.
        found = json.loads(data, object_pairs_hook=_unrepeated)
    except ConfigError:
        raise
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"an initializer is JSON, and this is not: {error}") from None
    made: Made = _from_json(found, variants)
    return made


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ConfigError(f"`{name}` is given twice; keep one")
        found[name] = value
    return found


def _from_json(found: object, variants: Mapping[str, Any]) -> Any:
    settings = None
    if isinstance(found, dict) and len(found) == 1:
        [(found, settings)] = found.items()
    if not isinstance(found, str):
        raise ConfigError(
            'an initializer is a name, as in "Zeros", or one name with its fields, as in '
            f'{{"Constant": {{"value": 1.0}}}}; this is {json.dumps(found):.80}'
        )
    if found not in variants:
        raise ConfigError(f"there is no initializer `{found}`; use one of {', '.join(variants)}")
    if not isinstance(settings, dict | None):
        raise ConfigError(f"{found} needs its fields in braces but gets {json.dumps(settings):.80}")
    names, settings = [field.name for field in fields(variants[found])], settings or {}
    if absent := [f"`{name}`" for name in names if name not in settings]:
        raise ConfigError(f"{found} needs a value for {' and '.join(absent)}")
    return variants[found](**{name: settings[name] for name in names})
