"""The per-thread switch behind `outside_compilation()`."""

import threading


class Pause(threading.local):
    depth = 0


PAUSE = Pause()
