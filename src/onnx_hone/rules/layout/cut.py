"""A minimum cut, by push and relabel, in exact integers of any size.

scipy has one, but importing it takes longer than solving any real model, and its capacities have 32 bits.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence

_UNBOUNDED = 1 << 512


class Cut:
    """Each vertex stays or moves. Finds the choice that costs least, and of those the one that moves fewest."""

    def __init__(self, count: int) -> None:
        self._excess = [0] * count  # What it costs more to move than to stay.
        self._room: list[dict[int, int]] = [{} for _ in range(count)]

    def charge(self, vertex: int, if_stays: int, if_moves: int) -> None:
        self._excess[vertex] += if_moves - if_stays

    def charge_split(self, stays: int, moves: int, cost: int) -> None:
        """A cost for when the one stays and the other moves."""
        self._room[stays][moves] = self._room[stays].get(moves, 0) + cost
        self._room[moves].setdefault(stays, 0)

    def any_of(self, vertices: Sequence[int], moves: bool) -> int:
        """A vertex that moves if any of these does or, if not `moves`, that stays if any of these does."""
        if len(vertices) == 1:
            return vertices[0]
        joint = len(self._excess)
        self._excess.append(0)
        self._room.append({})
        for vertex in vertices:
            self.charge_split(*((joint, vertex) if moves else (vertex, joint)), _UNBOUNDED)
        return joint

    def solve(self) -> list[bool]:
        """Whether each vertex moves: whether it still reaches a deficit once all the excess that can has."""
        count = len(self._excess)
        while True:
            heights = self._distances_to_deficits()
            active = [vertex for vertex in range(count) if self._excess[vertex] > 0 and heights[vertex] < count]
            if not active:
                return [height < count for height in heights]
            work = 0
            while active and work < count:  # Heights drift from the distances, so they are measured again in time.
                active = self._wave(active, heights)
                work += 1 + sum(len(self._room[vertex]) for vertex in active)

    def _distances_to_deficits(self) -> list[int]:
        count, room = len(self._excess), self._room
        heights = [0 if excess < 0 else count for excess in self._excess]
        reached = [vertex for vertex in range(count) if not heights[vertex]]
        for vertex in reached:
            for other in room[vertex]:
                if heights[other] == count and room[other][vertex]:
                    heights[other] = heights[vertex] + 1
                    reached.append(other)
        return heights

    def _wave(self, active: list[int], heights: list[int]) -> list[int]:
        """Push excess downhill, from the top so that it gathers on its way. Lifts and returns where it is stuck."""
        excess, room, stuck = self._excess, self._room, []
        heap = sorted((-heights[vertex], vertex) for vertex in active)
        while heap:
            _, vertex = heapq.heappop(heap)
            for other, free in room[vertex].items():
                if free and heights[other] < heights[vertex]:
                    amount = min(free, excess[vertex])
                    if excess[other] <= 0 < excess[other] + amount:
                        heapq.heappush(heap, (-heights[other], other))
                    room[vertex][other] -= amount
                    room[other][vertex] += amount
                    excess[vertex] -= amount
                    excess[other] += amount
                    if not excess[vertex]:
                        break
            else:
                stuck.append(vertex)
        top = len(heights)
        for vertex in stuck:
            heights[vertex] = min(top, 1 + min((heights[w] for w, free in room[vertex].items() if free), default=top))
        return [vertex for vertex in stuck if heights[vertex] < top]
