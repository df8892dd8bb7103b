"""Gives each resource a block of the table of users, with room for all the edges that are on it."""

import numpy as np

from fabricsim.arrays import Ints, concatenated_ranges
from fabricsim.network.flow.state import USER
from fabricsim.network.runtime.tables import Records, Table


class UserBlocks:
    """The table of users. A block that must grow moves to its end."""

    def __init__(self, resources: Records) -> None:
        self.table = Table(USER)
        self._first_user, self._user_count = resources["first_user"], resources["user_count"]
        self._edge_count, self._room = np.zeros((2, len(resources)), np.int32)

    def make_room(self, resource_of_edge: Ints) -> None:
        """Let the resources take these new edges too."""
        resources, counts = np.unique(resource_of_edge, return_counts=True)
        self._edge_count[resources] += counts
        grown = resources[self._edge_count[resources] > self._room[resources]]
        if not len(grown):
            return
        self._room[grown] = room = np.maximum(self._edge_count[grown], 2 * self._room[grown])
        first = self.table.append(int(room.sum())) + np.cumsum(room) - room
        listed = self._user_count[grown]
        rows = self.table.rows
        rows[concatenated_ranges(first, listed)] = rows[concatenated_ranges(self._first_user[grown], listed)]
        self._first_user[grown] = first
