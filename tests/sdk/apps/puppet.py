"""Runs each line of its input as Python, and then prints `done`, or the error."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import sys
import threading

import podtide_app


@podtide_app.job
def endless():
    threading.Event().wait()


def in_child(method):
    child = multiprocessing.get_context(method).Process(target=endless)
    child.start()
    return child


def hold_the_gil():
    with podtide_app.job():
        while True:
            ctypes.PyDLL(None).pause()


def churn():
    for _ in range(2000):
        with podtide_app.job():
            pass


def relay():
    """This process and a child take turns to finish a job and start another, so that one of them always has one."""
    ours, theirs = multiprocessing.Pipe()
    held = podtide_app.job().start()
    if not os.fork():
        ours = theirs
        held.start()
        ours.send("your turn")
    for _ in range(10**6):
        ours.recv()
        held.finish()
        os.sched_yield()
        held.start()
        ours.send("your turn")


if __name__ == "__main__":
    names = globals() | vars(podtide_app) | {"asyncio": asyncio, "signal": signal}
    for line in sys.stdin:
        try:
            exec(line, names)
            print("done", flush=True)
        except Exception as error:
            print(repr(error), flush=True)
