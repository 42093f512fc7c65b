#!/usr/bin/env python3
"""Grade a responder with `gorxe conform`, stage by stage, up to the first that fails."""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple, TypedDict

import wire


class Stage(NamedTuple):
    title: str
    operations: str
    cases: str  # their names after "responder/"


STAGES = [
    Stage("the first ACK", "write", "write/empty header/fields"),
    Stage("memory, and a first READ", "write,read", """
        write/only write/in-order ack/not-requested read/only read/empty"""),
    Stage("long messages", "write,read", """
        write/segmented write/padding write/unaligned ack/on-request msn/counts-messages
        msn/mid-message msn/read read/segmented read/padding read/takes-psns read/after-write
        icrc/sent"""),
    Stage("packets to drop", "write,read", """
        icrc/wrong icrc/covers-payload icrc/covers-headers icrc/spares-congestion-bits
        header/version header/other-transport header/other-qp header/truncated
        pkey/other-partition pkey/limited-member"""),
    Stage("loss", "write,read", """
        gap/nak gap/one-nak gap/second gap/mid-message gap/read gap/far-ahead
        duplicate/acknowledged duplicate/older duplicate/write duplicate/mid-message
        duplicate/far-behind msn/duplicate read/duplicate read/duplicate-keeps-place
        read/resumed"""),
    Stage("requests to refuse", "write,read", """
        access/write-wrong-key access/write-past-end access/read-wrong-key access/read-past-end
        access/last-byte access/before-start access/whole-length order/middle-alone
        order/new-message length/short-first length/write-too-long length/write-too-short"""),
]


class Result(TypedDict, total=False):
    """A case in the output of `gorxe conform --json`."""

    name: str
    result: str
    rule: str
    reason: str
    expected: str
    actual: str
    ladder: str
    pcap: str


class Trouble(Exception):
    """Something that keeps a stage from being graded."""


def listening() -> bool:
    (address,) = struct.unpack("=I", socket.inet_aton(wire.ADDRESS))
    sockets = Path("/proc/net/udp").read_text().splitlines()
    return any(line.split()[1] == f"{address:08X}:{wire.PORT:04X}" for line in sockets)


class Student:
    """The responder's process. It is reset by starting it again."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.process: subprocess.Popen[bytes] | None = None

    def restart(self) -> None:
        self.stop()
        where = f"{wire.ADDRESS}:{wire.PORT}"
        if listening():
            raise Trouble(f"another program listens on {where}; stop it")
        try:
            self.process = subprocess.Popen(self.command, start_new_session=True)
        except OSError as error:
            raise Trouble(f"cannot start {self.command[0]}: {error.strerror}") from error
        deadline = time.monotonic() + 30
        while not listening():
            if self.process.poll() is not None:
                raise Trouble(f"the responder ended before it listened on {where}")
            if time.monotonic() > deadline:
                raise Trouble(f"after 30 s, the responder does not listen on {where}")
            time.sleep(0.005)

    def stop(self) -> None:
        if self.process is None:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # a wrapper's children too
        self.process.wait()
        self.process = None
        deadline = time.monotonic() + 5
        while listening() and time.monotonic() < deadline:
            time.sleep(0.005)


def reset_command(student: Student, folder: Path) -> str:
    """Return a shell command that has this program restart the student's, and waits for that."""
    asked, done = folder / "asked", folder / "done"
    os.mkfifo(asked)
    os.mkfifo(done)

    def serve() -> None:
        while True:
            asked.read_text()
            try:
                student.restart()
                done.write_text("0")
            except Trouble as trouble:
                print(trouble, file=sys.stderr)
                done.write_text("1")

    threading.Thread(target=serve, daemon=True).start()
    return f'echo > {shlex.quote(str(asked))}; exit "$(cat {shlex.quote(str(done))})"'


def conform(gorxe: str, stage: Stage, reset: str) -> list[Result]:
    flags = {
        "addr": wire.PEER, "peer": wire.ADDRESS, "qpn": wire.QPN, "local-qpn": wire.PEER_QPN,
        "psn": wire.FIRST_PSN, "mtu": wire.MTU, "rkey": wire.RKEY, "va": wire.REGION_START,
        "length": wire.REGION_LENGTH, "ops": stage.operations, "reset": reset,
        "run": f"^responder/({'|'.join(stage.cases.split())})$",
    }
    command = [gorxe, "conform", "--json", *(f"--{name}={value}" for name, value in flags.items())]
    run = subprocess.run(command, capture_output=True, text=True)
    results: list[Result] = json.loads(run.stdout)["cases"] if run.stdout else []
    if len(results) < len(stage.cases.split()) and all(r["result"] == "pass" for r in results):
        raise Trouble(run.stderr.strip() or f"{gorxe} lacks some of the cases; build it again")
    return results


def show(result: Result) -> None:
    print(f"\n{result['name']}: {result['result']}\n  rule:     {result['rule']}")
    if "expected" in result:
        print(f"  expected: {result['expected']}\n  actual:   {result['actual']}")
    if "pcap" in result:
        print(f"  packets:  {result['pcap']}")
    print(result.get("ladder", result.get("reason", "")))


def grade(gorxe: str, stages: list[Stage], reset: str) -> bool:
    for number, stage in enumerate(stages, 1):
        print(f"Stage {number}, {stage.title}", flush=True)
        results = conform(gorxe, stage, reset)
        wrong = [r for r in results if r["result"] != "pass"]
        print(f"  {len(results) - len(wrong)} of {len(stage.cases.split())} cases pass")
        if wrong:
            for result in wrong:
                show(result)
            return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stage", type=int, choices=range(1, len(STAGES) + 1),
                        default=len(STAGES), help="the last stage to grade")
    parser.add_argument("--gorxe", default="gorxe", help="the command, if it is not on the path")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what starts your responder")
    args = parser.parse_args()
    if not args.command:
        parser.error("give the command that starts your responder, as in: python3 mine.py")
    if not shutil.which(args.gorxe):
        parser.error(f"{args.gorxe} was not found; run `go install ./cmd/gorxe`, or use --gorxe")
    if sys.platform != "linux":
        parser.error("the lab needs Linux")

    student = Student(args.command)
    try:
        with tempfile.TemporaryDirectory() as folder:
            passed = grade(args.gorxe, STAGES[:args.stage], reset_command(student, Path(folder)))
        return 0 if passed else 1
    except Trouble as trouble:
        print(f"  {trouble}")
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        student.stop()


if __name__ == "__main__":
    sys.exit(main())
