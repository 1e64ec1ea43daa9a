"""Jobs for the worker pool, which imports them by name."""

import os
import time


def crash(argument, vocabulary):
    os.abort()


def hoard_memory(argument, vocabulary):
    return len(bytes(2 << 30))


def spin(argument, vocabulary):
    while True:
        pass


def fail(message, vocabulary):
    raise KeyError(message)


def wait_for_file(path, vocabulary):
    while not path.exists():
        time.sleep(0.01)


def process_id(argument, vocabulary):
    return os.getpid()
