"""Runs the benchmarks, each in a process of its own. Without --peer_python, no OD API is run."""

import argparse
import os
import subprocess
import sys
import tempfile

from benchmarks.calls import ROWS, calls
from benchmarks.measuring import BCCD, ROOT, Setting

_MODULES = {
    "calls": "calls",
    "whole_run": "peers",
    "step": "peers",
    "launch": "peers",
    "faster_rcnn": "peers",
    "mask_rcnn": "peers",
    "center_net": "peers",
    "retinanet": "peers",
    "memory": "peers",
    "input": "peers",
    "overhead": "overhead",
    "kernels": "kernels",
    "host": "host",
    "loads": "host",
    "audit": "audit",
    "suppression": "suppression",
    "doctor_memory": "doctor_memory",
    "index": "index",
    "balanced": "batching",
    "buckets": "batching",
    "planning": "batching",
    "scan": "scan_speed",
    "lint": "lint_speed",
    "exports": "exports",
    "pack": "pack_growth",
    "tile_speed": "tiles",
    "tile_memory": "tiles",
    "tile_input": "tiles",
}
_NEED_SHARED = (
    "calls",
    "kernels",
    "exports",
    "peers",
    "overhead",
    "host",
    "audit",
    "doctor_memory",
    "scan_speed",
    "tiles",
)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(_MODULES)}")
    parser.add_argument("--peer_python", default="", help="an interpreter that has the peer")
    parser.add_argument("--baseline", default="", help="another checkout, to measure beside this")
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    group = parser.add_argument_group("for calls")
    group.add_argument(
        "--only",
        nargs="+",
        action="extend",
        default=[],
        choices=ROWS,
        metavar="ROW",
        help=f"of {', '.join(ROWS)}",
    )
    group.add_argument("--full", action="store_true", help="add the long rows, and more images")
    group.add_argument("--small", action="store_true", help="leave the large input out")
    args, failures = parser.parse_args(), 0
    if unknown := set(args.names) - _MODULES.keys():
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    baseline = args.baseline and os.path.abspath(args.baseline)
    if baseline and not os.path.isdir(os.path.join(baseline, "harness")):
        parser.error(f"{baseline} is not a checkout of this project")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; medians of {args.repeats}")
    for name in args.names or _MODULES:
        print(f"\n== {name}", flush=True)
        if _MODULES[name] in _NEED_SHARED and not BCCD.exists():
            print(f"skipped: {BCCD} is absent")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            if name == "calls":  # It starts a process for each call.
                setting = Setting.of(scratch, "1", args.peer_python, baseline)
                failures += calls(setting, args.only, full=args.full, small=args.small)
                continue
            call = f"from benchmarks.{_MODULES[name]} import {name} as f; from benchmarks.measuring"
            call += " import Setting; import sys; f(Setting.of(*sys.argv[1:]))"
            words = [scratch, str(args.repeats), args.peer_python, baseline]
            done = subprocess.run([sys.executable, "-c", call, *words], cwd=ROOT, check=False)
            failures += bool(done.returncode)
    return int(bool(failures))


sys.exit(main())
