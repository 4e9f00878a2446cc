"""The arguments of the ``ood-lib`` command, and its exit status."""

from __future__ import annotations

import argparse
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from ood_lib import __version__
from ood_lib.cli import commands
from ood_lib.support.errors import InputError, one_line_warning


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # a shell leaves the ~ in --out=~/report


def _add_decision(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--fdr", type=float, metavar="R", help="the share of the flags that may be false (0.1)")
    add("--fpr", type=float, metavar="R", help="the share of known images that may be flagged")
    add = parser.add_argument
    add("--groups", metavar="REGEX", help="finds the patient or object in a path, as in '(.*)_'")
    add("--scheduler", metavar="ADDRESS", help="run the backbone on this Dask cluster")
    add("--json", action="store_true", help="print the summary as one JSON object")
    add("--exit-code", action="store_true", help="exit with 3 if flagged, and 4 if undecided")


def _add_seed_and_device(parser: argparse.ArgumentParser, seed: bool = True) -> None:
    if seed:
        parser.add_argument("--seed", type=int, default=0, metavar="S", help="(0)")
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (the best one present)")


def _parser() -> argparse.ArgumentParser:
    # An accepted abbreviation would break as soon as a like-named flag is added.
    about = "Find the images of a kind you never trained on."
    whole = argparse.ArgumentParser("ood-lib", description=about, allow_abbrev=False)
    whole.add_argument("--version", action="version", version=f"ood-lib {__version__}")
    subparsers = whole.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Callable[..., int], about: str) -> argparse.ArgumentParser:
        name = action.__name__.removesuffix("_all")
        parser = subparsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        parser.set_defaults(action=action)
        return parser

    parser = command(commands.detect, "flag the images of an unknown kind in a folder")
    add = parser.add_argument
    add("train", metavar="TRAIN", help="a folder of known images, with a subfolder for each class")
    add("new", metavar="NEW", help="a folder of new images; or TRAIN again, to find its odd ones")
    add("--out", type=_path, required=True, metavar="DIR", help="for the report and the tables")
    _add_decision(parser)
    add("--model", metavar="NAME", help="see ood-lib list; or a hub id or folder (dinov2-small)")
    add("--held-out", action="store_true", help="your own model never trained on TRAIN's images")
    add("--detector", metavar="NAME", help="see ood-lib list; or module:Class (kernel-reto)")
    add("--look", choices=("whole", "patches"), help="(patches for one class of like parts)")
    add(
        "--confirmed",
        action="append",
        metavar="CSV",
        help="a review.csv (path,label), whose images count as known; may be repeated",
    )
    add("--save", type=_path, metavar="FILE", help="keep the detector, for ood-lib score")
    _add_seed_and_device(parser)

    parser = command(
        commands.score, "decide for later images with a saved detector, without training"
    )
    add = parser.add_argument
    add("detector", metavar="DETECTOR", help="a file from ood-lib detect --save")
    add("new", metavar="NEW", help="an image or a folder")
    add("--out", type=_path, metavar="DIR", help="for the report and the tables (print the CSV)")
    _add_decision(parser)
    add(
        "--code",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="your own detector or network that the file was made with; may be repeated",
    )
    _add_seed_and_device(parser, seed=False)

    add = command(commands.export, "write a saved detector as one ONNX file").add_argument
    add("detector", metavar="DETECTOR", help="a file from ood-lib detect --save")
    add("out", type=_path, metavar="FILE", help="such as gate.onnx")

    add = command(
        commands.history, "draw the flags, classes and causes of several runs"
    ).add_argument
    add("folders", nargs="+", metavar="DIR", help="output folders of detect, the oldest first")
    add("--out", type=_path, required=True, metavar="PNG", help="for the figure")

    parser = command(commands.run, "execute notebooks, and write their tables and pages")
    add = parser.add_argument
    add("notebooks", nargs="*", metavar="NOTEBOOK", help="a name or a path (default: all)")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--profile", choices=("smoke", "laptop", "paper"), default="smoke", help="(smoke)")
    source("--params", type=_path, metavar="FILE", help="a params file, in place of a profile")
    add(
        "-p",
        nargs=2,
        action="append",
        default=[],
        dest="parameters",
        metavar=("NAME", "VALUE"),
        help="set one parameter; may be repeated",
    )
    add("--out", type=_path, metavar="DIR", help="where results go (runs/PROFILE)")
    place = parser.add_mutually_exclusive_group().add_argument
    place(
        "--jobs",
        type=int,
        metavar="N",
        help="processes at once, which share the cores and GPUs (1)",
    )
    place("--scheduler", metavar="ADDRESS", help="run on a Dask cluster, as in tcp://HOST:8786")
    add("--dry-run", action="store_true", help="only count the trainings, and name missing data")
    add("--pdf", action="store_true", help="also save each plot as figure-NN.pdf")
    add("--force", action="store_true", help="execute the finished runs of a sweep again")

    add = command(commands.lab, "open the notebooks in JupyterLab").add_argument
    add("--dir", type=_path, help="work on copies here (the checkout, or ./ood-lib-notebooks)")
    add("--no-solutions", action="store_true", help="leave the solutions out of the copies")
    add("--port", type=int, metavar="N", help="on 127.0.0.1 (the first free one from 8888)")
    add("--no-browser", action="store_true", help="only print the address")

    parser = command(commands.evaluate, "measure one detector on one ID/OOD setting")
    add = parser.add_argument
    add("--id", required=True, metavar="DATA", help="the known images, as in cifar10:0-4")
    add("--ood", required=True, metavar="DATA", help="the unknown images, as in cifar10:5-9")
    add("--detector", default="reto", metavar="NAME", help="see ood-lib list (reto)")
    add("--model", metavar="NAME", help="a network or a frozen backbone (mlp)")
    add("--init", choices=("random", "pretrained"), default="random", help="for reto (random)")
    add("--members", type=int, metavar="N", help="of an ensemble (5)")
    add("--epochs", type=int, metavar="N", help="of training from scratch (the model's recipe)")
    add("--patience", type=int, metavar="N", help="epochs without gain that end a training (off)")
    add("--max-steps", type=int, metavar="N", help="a limit on each training's steps (none)")
    add("--outliers", metavar="NAME", help="known outliers to train on (crops of embedded photos)")
    add("--resize", metavar="METHOD", help="how unknown images are brought to the known ones' size")
    add("--train-size", type=int, metavar="N", help="labelled images (all)")
    add("--test-size", type=int, metavar="N", help="images in the batch (both test splits)")
    add("--ood-ratio", type=float, metavar="R", help="the batch's share of unknown images")
    add("--json", action="store_true", help="print one JSON object")
    _add_seed_and_device(parser)

    add = command(commands.cache, "show the cache by kind, or clear it").add_argument
    add("verb", nargs="?", choices=["clear"], help="delete what ood_lib has cached")
    add("kind", nargs="?", metavar="KIND", help="one of those that ood-lib cache shows (all)")

    command(commands.list_all, "show data sets, models, detectors and notebooks")
    return whole


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a Windows console lacks most characters
            stream.reconfigure(errors="backslashreplace")
    warnings.formatwarning = one_line_warning
    try:
        return arguments.action(arguments)
    except (InputError, OSError) as error:
        from ood_lib.support.storage import explain

        print(f"error: {explain(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. Finished work is cached; run the command again.", file=sys.stderr)
        return 130
