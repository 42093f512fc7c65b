"""Prints each file of rxe0 in sysfs, with what it holds. What varies from one device to the next is masked."""
import errno
import os
import re

ROOTS = ["/sys/class/infiniband/rxe0", "/sys/class/infiniband_verbs/uverbs0", "/sys/class/misc/rdma_cm"]
COUNTED = re.compile(r"/(hw_counters|counters|cm_\w+)/(?!lifespan)")
GID_ENTRY = re.compile(r"/(gids|types|ndevs)/(\d+)$")
FIRST_GID, EMPTY_GID = "0", "3"


def contents(path: str) -> str:
    if os.path.islink(path):
        return "-> " + os.readlink(path)
    try:
        with open(path) as file:
            text = file.read()
    except OSError as error:
        return errno.errorcode[error.errno or 0]
    if COUNTED.search(path):
        text = re.sub(r"^\d+", "N", text)
    if path.endswith(("guid", "/gids/" + FIRST_GID)):
        text = re.sub("[0-9a-f]", "x", text)
    text = re.sub(r"\b(eth0|tap0)\b", "INTERFACE", text)
    return repr(re.sub(r"(?<=^10:)\d+|(?<=^MAJOR=10\nMINOR=)\d+", "N", text))


for root in ROOTS:
    print(f"{root}: {contents(root)}, really {os.path.realpath(root)}")
    for folder, folders, files in sorted(os.walk(root + "/")):
        for path in sorted(os.path.join(folder, name) for name in folders + files):
            entry = GID_ENTRY.search(path)
            if (os.path.islink(path) or not os.path.isdir(path)) and (not entry or entry[2] in (FIRST_GID, EMPTY_GID)):
                print(f"{os.path.relpath(path, os.path.dirname(root)).replace('tap0', 'INTERFACE')}: {contents(path)}")
