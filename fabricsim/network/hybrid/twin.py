"""The private twin of a repeated operation, whose runs are the samples that `repeats.py` takes."""

import numpy as np

from fabricsim.arrays import Floats, Ints
from fabricsim.network.runtime.tables import Table
from fabricsim.network.runtime.transfer import Copy, Transfer


class Twin:
    """A transfer on the same connections as another, and its rows in the chunk kernel's tables."""

    def __init__(self, original: Transfer, pipes: Table, senders: Table, groups: Table) -> None:
        self.transfer = original.twin()
        self._pipes, self._senders, self._groups = pipes, senders, groups
        self._copies: list[Copy] = []
        self._stretch = 1.0

    def adopt(self, copy: Copy) -> None:
        """Take in a copy of the twin that has just been given its rows."""
        self._copies.append(copy)
        self.allow_stretch(self._stretch)

    def allow_stretch(self, stretch: float) -> None:
        """Set the stretch that its runs allow."""
        self._stretch = stretch
        for copy in self._copies:
            self._groups.column("sample_stretch")[self._pipes.column("group")[copy.streams]] = stretch

    def runs_sent(self) -> Floats:
        """Return, by sender, how many runs it has sent, parts of one included."""
        runs = np.zeros(1)
        for senders in map(self._senders_of, self._copies):
            pipe = self._senders.column("pipe")[senders]
            run_packets = self._pipes.column("slices")[pipe] * self._pipes.column("slice_packets")[pipe]
            runs = runs + self._senders.column("furthest_packet")[senders] / run_packets
        return runs

    def cut_short(self) -> None:
        """Have its senders stop, after one more packet each."""
        for senders in map(self._senders_of, self._copies):
            self._senders.column("owed_packets")[senders] = 1

    def limiting_links(self) -> Ints:
        """Return, by stream, the link at which it has waited longest."""
        return np.asarray(self._pipes.column("limiting_link")[self._copies[0].streams])

    def _senders_of(self, copy: Copy) -> slice:
        first_sender = self._pipes.column("first_sender")[copy.streams]
        return slice(first_sender[0], first_sender[-1] + self._pipes.column("sender_count")[copy.streams][-1])
