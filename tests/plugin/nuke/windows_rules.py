"""Applies Windows's file rules on any system, to this process and to the engine, through an audit hook.

An open file cannot be replaced, renamed or deleted under any of its hard links, and a path has at most 259 characters.
As a script, it runs `python -I -m MODULE ARGUMENTS...` under those rules.
"""

import errno
import json
import os
import runpy
import sys
from pathlib import Path

OPEN_FILES_VARIABLE = "TEST_OPEN_FILES"  # names a JSON file that lists [device, inode]; the rules apply while it is set
MAX_PATH_LENGTH = 259
_PATH_COUNTS = {"open": 1, "os.mkdir": 1, "os.link": 2, "os.remove": 1, "os.rename": 2}


def check_file_operation(event, arguments):
    if event not in _PATH_COUNTS or OPEN_FILES_VARIABLE not in os.environ:
        return
    for path in arguments[: _PATH_COUNTS[event]]:
        if not isinstance(path, int) and len(os.fsdecode(path)) > MAX_PATH_LENGTH:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", os.fsdecode(path))
        if event in ("os.remove", "os.rename"):
            try:
                status = os.lstat(path, dir_fd=arguments[-1] if arguments[-1] != -1 else None)
            except FileNotFoundError:
                continue
            if [status.st_dev, status.st_ino] in json.loads(Path(os.environ[OPEN_FILES_VARIABLE]).read_text()):
                raise PermissionError(errno.EACCES, "Access is denied", os.fsdecode(path))


sys.addaudithook(check_file_operation)

if __name__ == "__main__":
    sys.argv = sys.argv[sys.argv.index("-m") + 1 :]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
