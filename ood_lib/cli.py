"""The ``ood-lib`` command. Each command imports what it needs, so that --help is instant."""

from __future__ import annotations

import argparse
import json
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from ood_lib import __version__
from ood_lib.errors import InputError, one_line_warning

if TYPE_CHECKING:
    from ood_lib.screening.result import Detection


def _run(arguments: argparse.Namespace) -> int:
    from ood_lib.study.notebooks import NotebookFailedError, execute, plan, summary_of
    from ood_lib.study.params import parse_value

    overrides = {name: parse_value(value) for name, value in arguments.parameters}
    jobs = plan(arguments.notebooks, arguments.profile, arguments.params, overrides, arguments.out)
    status = 0
    for job in jobs:
        print(f"Running {job.notebook.stem} ...", file=sys.stderr)
        try:
            page = execute(job)
        except (InputError, NotebookFailedError) as error:
            print(f"error: {error}", file=sys.stderr)
            status = max(status, 2 if isinstance(error, InputError) else 1)
            continue
        print(summary_of(job), end="")
        print(f"Notebook: {page.with_suffix('.ipynb')}\nPage: {page}\n")
    return status


def _evaluate(arguments: argparse.Namespace) -> int:
    from ood_lib.study.experiment import Experiment

    method = arguments.detector
    if method == "reto" and arguments.init == "pretrained":
        method = "reto-pretrained"
    shared = ("model", "members", "train_size", "test_size", "ood_ratio", "epochs", "device")
    options = {name: getattr(arguments, name) for name in shared}
    experiment = Experiment(arguments.id, arguments.ood, seeds=[arguments.seed], **options)
    with redirect_stdout(sys.stderr):
        detector = experiment.detector(method, arguments.seed)
        setting = experiment.setting()
        row = experiment.evaluate(method, detector, setting)[0] | {"data_note": setting.note}
    if arguments.json:
        print(json.dumps(row))
        return 0
    for name, value in row.items():
        if value not in (None, ""):
            print(f"{name:27}{round(value, 4) if isinstance(value, float) else value}")
    return 0


def _detect(arguments: argparse.Namespace) -> int:
    from ood_lib.screening.detect import detect
    from ood_lib.storage import make_folder

    if arguments.save is not None:
        if arguments.save.is_dir():
            raise InputError(f"--save needs a file name, but {arguments.save} is a folder.")
        make_folder(arguments.save.parent)
    options = {
        name: getattr(arguments, name) for name in ("fdr", "fpr", "model", "out", "seed", "device")
    }
    result = detect(arguments.train, arguments.new, **options)
    _print_outcome(result, arguments.out, sys.stdout)
    if arguments.save is not None:
        result.detector.save(arguments.save)
        print(f"Detector: {arguments.save}")
    return 0


def _score(arguments: argparse.Namespace) -> int:
    from ood_lib.screening.calibrated import CalibratedDetector

    detector = CalibratedDetector.load(arguments.detector, arguments.device)
    result = detector.score(arguments.new, fdr=arguments.fdr, fpr=arguments.fpr, out=arguments.out)
    if arguments.out is None:
        sys.stdout.buffer.write(result._csv().encode("utf-8", "backslashreplace"))
    _print_outcome(result, arguments.out, sys.stdout if arguments.out else sys.stderr)
    return 0


def _print_outcome(result: Detection, out: Path | None, stream: TextIO) -> None:
    print(result.verdict, file=stream)
    if skipped := int(result.table["score"].isna().sum()):
        print(f"{skipped:,} file(s) were skipped; the status column says why.", file=stream)
    if out is not None:
        print(f"Scores: {out / 'scores.csv'}\nReport: {out / 'report.html'}", file=stream)


def _list(_: argparse.Namespace) -> int:
    from ood_lib.study.inventory import inventory

    for title, entries in inventory().items():
        print(title)
        print("".join(f"  {name:22}{about}\n" for name, about in entries.items()))
    return 0


def _lab(arguments: argparse.Namespace) -> int:
    from ood_lib.study.lab import open_lab

    open_lab(arguments.dir, arguments.port, browser=not arguments.no_browser)
    return 0


def _add_lab(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dir", type=Path, help="work on copies here (the checkout, or ./ood-lib-notebooks)")
    add("--port", type=int, metavar="N", help="on 127.0.0.1 (the first free one from 8888)")
    add("--no-browser", action="store_true", help="only print the address")
    parser.set_defaults(action=_lab)


def _add_run(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("notebooks", nargs="*", metavar="NOTEBOOK", help="a name or a path (default: all)")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--profile", choices=("smoke", "laptop", "paper"), default="smoke", help="(smoke)")
    source("--params", type=Path, metavar="FILE", help="a params file, in place of a profile")
    add(
        "-p",
        nargs=2,
        action="append",
        default=[],
        dest="parameters",
        metavar=("NAME", "VALUE"),
        help="set one parameter; may be repeated",
    )
    add("--out", type=Path, metavar="DIR", help="where results go (runs/PROFILE)")
    parser.set_defaults(action=_run)


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--id", required=True, metavar="DATA", help="the known images, as in cifar10:0-4")
    add("--ood", required=True, metavar="DATA", help="the unknown images, as in cifar10:5-9")
    add("--detector", default="reto", metavar="NAME", help="see ood-lib list (reto)")
    add("--model", metavar="NAME", help="a network or a frozen backbone (mlp)")
    add("--init", choices=("random", "pretrained"), default="random", help="for reto (random)")
    add("--members", type=int, metavar="N", help="of an ensemble (5)")
    add("--epochs", type=int, metavar="N", help="of training from scratch (the model's recipe)")
    add("--train-size", type=int, metavar="N", help="labelled images (all)")
    add("--test-size", type=int, metavar="N", help="images in the batch (both test splits)")
    add("--ood-ratio", type=float, metavar="R", help="the batch's share of unknown images")
    add("--json", action="store_true", help="print one JSON object")
    _add_seed_and_device(parser)
    parser.set_defaults(action=_evaluate)


def _add_detect(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("train", metavar="TRAIN", help="a folder of known images, with a subfolder for each class")
    add("new", metavar="NEW", help="a folder of new images")
    add("--out", type=Path, required=True, metavar="DIR", help="for scores.csv and report.html")
    _add_rates(parser)
    add("--model", metavar="NAME", help="see ood-lib list (dinov2-small)")
    add("--save", type=Path, metavar="FILE", help="keep the detector, for ood-lib score")
    _add_seed_and_device(parser)
    parser.set_defaults(action=_detect)


def _add_score(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("detector", metavar="DETECTOR", help="a file from ood-lib detect --save")
    add("new", metavar="NEW", help="an image or a folder")
    add("--out", type=Path, metavar="DIR", help="for scores.csv and report.html (print the CSV)")
    _add_rates(parser)
    _add_seed_and_device(parser, seed=False)
    parser.set_defaults(action=_score)


def _add_rates(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--fdr", type=float, metavar="R", help="the share of the flags that may be false (0.1)")
    add("--fpr", type=float, metavar="R", help="the share of known images that may be flagged")


def _add_seed_and_device(parser: argparse.ArgumentParser, seed: bool = True) -> None:
    if seed:
        parser.add_argument("--seed", type=int, default=0, metavar="S", help="(0)")
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (the best one present)")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ood-lib",
        description="Find the images of a kind you never trained on.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"ood-lib {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        # An accepted abbreviation would break as soon as a like-named flag is added.
        return commands.add_parser(name, help=about, description=about, allow_abbrev=False)

    _add_detect(command("detect", "flag the images of an unknown kind in a folder"))
    _add_score(command("score", "decide for later images with a saved detector, without training"))
    _add_run(command("run", "execute notebooks, and write their tables and pages"))
    _add_lab(command("lab", "open the notebooks in JupyterLab"))
    _add_evaluate(command("evaluate", "measure one detector on one ID/OOD setting"))
    command("list", "show data sets, models, detectors and notebooks").set_defaults(action=_list)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    warnings.formatwarning = one_line_warning
    try:
        return arguments.action(arguments)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. Finished work is cached; run the command again.", file=sys.stderr)
        return 130
