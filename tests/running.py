"""A stream that runs in a thread of its own, as in a program that does other things meanwhile."""

import threading

from servers import wait_for


class Background:
    def __init__(self, stream):
        self.stream, self.reports, self.error = stream, [], None
        self.thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *exception):
        self.stream.stop()
        self.thread.join(60)
        assert not self.thread.is_alive()
        if self.error:
            raise self.error

    def next(self, wanted=lambda report: True):
        """The first such report from now on."""
        start = len(self.reports)
        return wait_for(lambda: next(filter(wanted, self.reports[start:]), None))

    def _run(self):
        try:
            for report in self.stream:
                self.reports.append(report)
        except Exception as error:
            self.error = error
