"""resources.py OWN: holds one resource of each kind on rxe0, whose address is OWN, and prints what `rdma -j` says."""
import json
import os
import subprocess
import sys

from pyverbs import cm_enums, enums
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr

# Only the values of these are the same on every host.
STABLE = {"ifname", "port", "node_type", "state", "physical_state", "type", "ps", "mrlen", "users", "cqe", "pid", "mode",
          "path-mig-state", "adaptive-moderation"}
COMMANDS = ["link", "dev", "statistic", "statistic qp mode", "resource",
            *(f"resource show {kind}" for kind in ("ctx", "pd", "cq", "mr", "srq", "qp", "cm_id"))]

context = Context(name="rxe0")
pd, cq = PD(context), CQ(context, 15)
region = MR(pd, 5000, enums.IBV_ACCESS_LOCAL_WRITE)
srq = SRQ(pd, SrqInitAttr(SrqAttr(max_wr=4)))
new = QP(pd, QPInitAttr(enums.IBV_QPT_RC, scq=cq, rcq=cq, srq=srq, cap=QPCap()))
ready = QP(pd, QPInitAttr(enums.IBV_QPT_UD, scq=cq, rcq=cq, cap=QPCap()), QPAttr())
channel = CMEventChannel()
listener, resolved = CMID(creator=channel), CMID(creator=channel)
listener.bind_addr(AddrInfo(src=sys.argv[1], src_service="7471", port_space=cm_enums.RDMA_PS_TCP, flags=cm_enums.RAI_PASSIVE))
listener.listen()
resolved.resolve_addr(AddrInfo(src=sys.argv[1], dst=sys.argv[1], dst_service="7471", port_space=cm_enums.RDMA_PS_TCP))
CMEvent(channel).ack_cm_event()

print("system:", subprocess.check_output(["rdma", "system"], text=True).strip())  # iproute2 6.1 has no JSON for it
for command in COMMANDS:
    shown = json.loads(subprocess.check_output(["rdma", "-d", "-j", *command.split()]))
    if command.startswith("resource show"):  # the kernel has resources of its own
        shown = [entry | {"pid": "ours"} for entry in shown if entry.get("pid") == os.getpid()]
    for index, entry in enumerate(shown):
        for key, value in entry.items():
            print(f"{command}[{index}] {key}: {value if key in STABLE else type(value).__name__}")
