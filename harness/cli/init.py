"""harness init"""

import argparse
import shlex

from harness.annotations.classes import LABEL_MAP_NAME
from harness.api.init import DEFAULT_OUT, MAX_EPOCHS, init
from harness.cli import flags
from harness.findings.finding import WrongCall
from harness.reporters.terminal import TERMINAL
from harness.tools.init.first_config import DEFAULT_MODEL, MODELS
from harness.tools.init.pretrained import PRETRAINED

_SWITCH = {"true": True, "false": False}  # as in --pretrained=true


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("files", nargs="*", type=flags.path, metavar="FILE", help="to train on")
    parser.add_argument(
        "--eval",
        nargs="+",
        action="extend",
        type=flags.path,
        metavar="FILE",
        help="to evaluate on (default: those that pack held out)",
    )
    flags.add_label_map(parser, f"default: {LABEL_MAP_NAME} beside the records")
    parser.add_argument(
        "--model", choices=MODELS, default=DEFAULT_MODEL, help="default: %(default)s"
    )
    parser.add_argument(
        "--pretrained",
        nargs="?",
        const=True,
        default=False,
        metavar="NAME",
        help=f"start from downloaded weights (default: {PRETRAINED[0].name}), or from their file",
    )
    parser.add_switch("--list_models", "list the names that --pretrained takes")
    parser.add_argument(
        "--checkpoint",
        type=flags.place,
        metavar="PREFIX",
        help="to fine-tune, in a model that fits it; also a folder, a .tar.gz or zoo://NAME",
    )
    parser.add_argument(
        "--epochs",
        type=flags.whole_number(1, MAX_EPOCHS),
        metavar="N",
        help="passes over the records (default: suits their number)",
    )
    parser.add_argument(
        "--out",
        type=flags.path,
        default=DEFAULT_OUT,
        metavar="CONFIG",
        help="default: %(default)s",
    )
    flags.add_gpus(parser, "the replicas that the run will have (default: 1)")
    flags.add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    if args.list_models:
        init(list_models=True, reporter=TERMINAL)
        return 0
    if not args.files:
        where = ", before --pretrained" if isinstance(args.pretrained, str) else ""
        raise WrongCall(f"name at least one FILE of records to train on{where}")
    result = init(
        args.files,
        out=args.out,
        eval=args.eval,
        label_map=args.label_map,
        model=args.model,
        checkpoint=args.checkpoint,
        pretrained=_SWITCH.get(str(args.pretrained).lower(), args.pretrained),
        epochs=args.epochs,
        gpus=args.gpus,
        overwrite=args.overwrite,
        reporter=TERMINAL,
    )
    gpus = [] if args.gpus is None else [f"--gpus={args.gpus}"]
    TERMINAL.result(f"Next: {shlex.join(['train', f'--pipeline={result.pipeline}', *gpus])}")
    return 0
