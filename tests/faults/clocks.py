"""Sets the wall clocks of a sandbox's services. The machine's own clock is never touched."""

import os
from pathlib import Path


class Clocks:
    def __init__(self, directory):
        directory.mkdir()
        paths = [str(Path(__file__).with_name("clock")), os.environ.get("PYTHONPATH")]
        self.variables = {  # for the services
            "CAMPAIGN_CLOCKS": str(directory),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }
        self.ahead = {}  # seconds, by service
        self._directory = directory

    def set(self, part, seconds_ahead):
        self.ahead[part] = seconds_ahead
        # In place and in one write, since the service keeps the file open.
        with (self._directory / part).open("r+b", buffering=0) as file:
            file.write(b"%12d" % seconds_ahead)
