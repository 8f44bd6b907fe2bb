"""An immutable list whose versions share their past."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")


class Trail(Generic[T]):
    """A list that is never empty and only grows. `add` costs O(1) and leaves the original as it is.

    A journal stores each item once, however many versions hold it. A subclass adds methods, but
    no state.
    """

    __slots__ = ("_digest", "_length", "last", "previous")

    last: T
    previous: Self | None
    _length: int
    _digest: str | None  # the journal's name for this version, made on first use

    def __init__(self, first: T) -> None:
        self.last, self.previous, self._length, self._digest = first, None, 1, None

    @classmethod
    def of(cls, items: Iterable[T]) -> Self:
        """A trail of `items`, of which there must be at least one."""
        trail = None
        for item in items:
            if trail is None:
                trail = cls.__new__(cls)
                Trail.__init__(trail, item)
            else:
                trail = trail.add(item)
        if trail is None:
            raise ValueError(f"a {cls.__name__} needs at least one item")
        return trail

    def add(self, item: T) -> Self:
        """A new version, with `item` at its end."""
        longer = object.__new__(type(self))
        longer.last = item
        longer.previous = self
        longer._length = self._length + 1
        longer._digest = None
        return longer

    def __len__(self) -> int:
        return self._length

    def __reversed__(self) -> Iterator[T]:
        version: Trail[T] | None = self
        while version is not None:
            yield version.last
            version = version.previous

    def __iter__(self) -> Iterator[T]:
        return reversed(list(reversed(self)))

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        """Costs the distance from the end, so recent items are cheap in a long trail."""
        wanted = range(self._length)[index]
        if isinstance(wanted, int):
            return next(islice(reversed(self), self._length - 1 - wanted, None))
        tail = list(islice(reversed(self), self._length - min(wanted, default=self._length)))
        return [tail[self._length - 1 - position] for position in wanted]

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or len(other) != self._length:
            return False
        mine: Any = self
        theirs: Any = other
        while mine is not theirs:
            if mine.last != theirs.last:
                return False
            mine, theirs = mine.previous, theirs.previous
        return True

    def __hash__(self) -> int:
        return hash((type(self), self._length))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._length}, ending {self.last!r}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat, because following `previous` would overflow the stack.
        return type(self).of, (list(self),)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Lets a trail be a field of a pydantic model, where it is dumped as a list."""
        from pydantic_core import core_schema

        [item_type] = next(
            (
                base.__args__
                for base in (source, *getattr(cls, "__orig_bases__", ()))
                if getattr(base, "__origin__", None) is Trail
            ),
            [Any],
        )
        items = core_schema.list_schema(handler.generate_schema(item_type), min_length=1)
        return core_schema.no_info_wrap_validator_function(
            lambda value, validate: value if isinstance(value, cls) else cls.of(validate(value)),
            items,
            serialization=core_schema.wrap_serializer_function_ser_schema(
                _dump, schema=items, info_arg=True
            ),
        )


def _dump(trail: Trail[Any], dump_items: Callable[[list[Any]], Any], info: Any) -> Any:
    """`to_plain` passes its `shorten` in the context."""
    shorten = info.context.get(Trail) if isinstance(info.context, dict) else None
    return dump_items(list(trail)) if shorten is None else shorten(trail, dump_items)
