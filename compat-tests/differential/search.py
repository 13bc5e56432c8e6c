"""Finds fields and items in a difference and in its request, whatever the API."""

from collections.abc import Iterator
from typing import Any
from uuid import UUID

from .compare import ABSENT, IDENTITY, Difference
from .wire import Request


def codes_of(difference: Difference) -> tuple[int, int] | None:
    is_code = difference.path.endswith("ErrorCode")
    return (difference.kafka, difference.klamm) if is_code else None


def values_in(part: Any, *names: str) -> Iterator[Any]:
    """Those of all fields with these names, at any depth."""
    if isinstance(part, dict):
        yield from (part[name] for name in names if name in part)
        part = list(part.values())
    if isinstance(part, list):
        for item in part:
            yield from values_in(item, *names)


def asked_in(difference: Difference, *names: str) -> list[Any]:
    return list(values_in(difference.request.body, *names))


def twins_in(part: Any) -> Iterator[Any]:
    """The items that an array anywhere in a request names twice."""
    if isinstance(part, dict):
        part = list(part.values())
    elif isinstance(part, list):
        names = [_name_of(item) for item in part]
        yield from (item for item, name in zip(part, names, strict=True) if names.count(name) > 1)
    if isinstance(part, list):
        for item in part:
            yield from twins_in(item)


def has_twins(request: Request) -> bool:
    return any(True for _ in twins_in(request.body))


def scalars_in(part: Any) -> set[Any]:
    if isinstance(part, dict | list):
        return set().union(*map(scalars_in, part.values() if isinstance(part, dict) else part))
    return {part} if isinstance(part, str | int | UUID) else set()


def lone_item(difference: Difference) -> Any:
    """The item of an array that only one of the replies has."""
    items = [item for item in (difference.kafka, difference.klamm) if item != ABSENT]
    return items[0] if len(items) == 1 else None


def _name_of(item: Any) -> Any:
    is_struct = isinstance(item, dict)
    keys = (*IDENTITY, "EntityType", "Path")
    return (is_struct and [item[key] for key in keys if key in item]) or item
