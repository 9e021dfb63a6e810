"""When a change of label has lasted long enough to be an event."""


class Events:
    """The label that holds: another takes its place once it has been the answer for `hold` frames in a row."""

    def __init__(self, hold: int) -> None:
        self.label: str | None = None
        self.previous: str | None = None
        self.since: float | None = None  # the time of the first frame in the row that made it hold
        self._hold = hold
        self._latest: str | None = None
        self._run, self._run_began = 0, 0.0

    def changes(self, label: str | None, time: float) -> bool:
        """None is a frame that says nothing of the scene. It breaks a row, and the label that holds stays."""
        if label != self._latest:
            self._latest, self._run, self._run_began = label, 0, time
        self._run += 1
        if label in (None, self.label) or self._run < self._hold:
            return False
        self.previous, self.label, self.since = self.label, label, self._run_began
        return True
