"""Runs outline.py once for each request, each time in a new process. Forking saves the cost of starting Python."""

import argparse, bisect, copy, dataclasses, gc, graphlib, heapq, json, os, pathlib, pkgutil, runpy, signal  # noqa
import sys, tempfile, traceback, typing  # noqa

sys.pycache_prefix, sys.dont_write_bytecode = sys.argv[2], False
app = sys.argv[1]
sys.path[0] = os.path.dirname(app)
gc.freeze()
for request in sys.stdin:
    folder, logs, args = json.loads(request)
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    signal.alarm(20)
    os.chdir(folder)
    for fd in range(3):
        os.dup2(os.open(f"{logs}/{fd}", os.O_RDWR | os.O_CREAT | (os.O_TRUNC if fd else 0)), fd)
    sys.argv, code = [app, *args], 0
    try:
        runpy.run_path(app, run_name="__main__")
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
        code = 70
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code if isinstance(code, int) else 1)
