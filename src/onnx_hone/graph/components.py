"""Find all that is connected to a node through values, or to a value through nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

Member = TypeVar("Member")
Link = TypeVar("Link")


def connected(
    start: Member,
    links_of: Callable[[Member], Iterable[Link]],
    ends_of: Callable[[Link], Iterable[Member | None]],
    belongs: Callable[[Member], bool] = lambda _: True,
) -> tuple[dict[Member, None], dict[Link, None]]:
    """The members and the links that are reached, as sets in the order of their finding. Each is followed once."""
    members, pending = {start: None}, [start]
    links: dict[Link, None] = {}
    while pending:
        for link in links_of(pending.pop()):
            if link not in links:
                links[link] = None
                for end in ends_of(link):
                    if end is not None and end not in members and belongs(end):
                        members[end] = None
                        pending.append(end)
    return members, links
