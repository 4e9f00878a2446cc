"""What each command does. Each imports what it needs, so that --help is instant."""

from __future__ import annotations

import argparse
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from ood_lib.support.errors import InputError, check_count

if TYPE_CHECKING:
    from ood_lib.screening.result import Detection

EXIT_CODES = {"clear": 0, "passed": 0, "flagged": 3, "undecided": 4}


def run(arguments: argparse.Namespace) -> int:
    from ood_lib.runner.plan import plan
    from ood_lib.support.text import parse_value

    at_once = 1 if arguments.jobs is None else arguments.jobs
    check_count("--jobs", at_once)
    overrides = {name: parse_value(value) for name, value in arguments.parameters}
    jobs = plan(
        arguments.notebooks,
        arguments.profile,
        arguments.params,
        overrides,
        arguments.out,
        arguments.pdf,
    )
    # jsonschema would spend two thirds of the start on a grammar of web addresses, unused here.
    with _as_if_missing("rfc3987_syntax"):
        from ood_lib.runner.dispatch import run_jobs
        from ood_lib.runner.dry_run import dry_run
    if arguments.dry_run:
        return dry_run(jobs)
    return run_jobs(jobs, at_once, arguments.scheduler, arguments.force)


@contextmanager
def _as_if_missing(module: str) -> Iterator[None]:
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[module] is None:
            del sys.modules[module]


def cache(arguments: argparse.Namespace) -> int:
    from ood_lib.support.cache import KINDS, clear, usage
    from ood_lib.support.storage import cache_dir

    action = clear if arguments.verb else usage
    kinds = list(KINDS) if arguments.kind is None else [arguments.kind]
    amounts = {kind: action(kind) for kind in kinds}
    print(f"{'Deleted from' if arguments.verb else 'Cache:'} {cache_dir()}")
    for kind, amount in amounts.items():
        print(f"  {kind:9}{amount}  {KINDS[kind].about}")
    return 0


def evaluate(arguments: argparse.Namespace) -> int:
    from ood_lib.study.experiment import Experiment
    from ood_lib.study.measuring import measure

    method = arguments.detector
    if method == "reto" and arguments.init == "pretrained":
        method = "reto-pretrained"
    shared = ("model", "members", "train_size", "test_size", "ood_ratio", "epochs", "device")
    extras = ("outliers", "patience", "max_steps", "resize")
    options = {name: getattr(arguments, name) for name in (*shared, *extras)}
    experiment = Experiment(arguments.id, arguments.ood, seeds=[arguments.seed], **options)
    with redirect_stdout(sys.stderr):
        experiment.detector(method, arguments.seed)  # checks it, before the images are read
        (row,) = measure(experiment.changed({"detectors": [method]}), arguments.seed).rows
    row = {
        name: None if value != value else value for name, value in row.items()
    }  # JSON has no NaN
    if arguments.json:
        print(json.dumps(row))
        return 0
    for name, value in row.items():
        if value not in (None, ""):
            print(f"{name:27}{round(value, 4) if isinstance(value, float) else value}")
    return 0


@contextmanager
def _talking_on_stderr() -> Iterator[None]:
    """How the input was understood goes there, and so does what a user's own code prints."""
    logger, handler = logging.getLogger("ood_lib"), logging.StreamHandler(sys.stderr)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def detect(arguments: argparse.Namespace) -> int:
    from ood_lib.screening.detect import detect
    from ood_lib.support.storage import check_replaceable, make_folder

    if arguments.save is not None:
        if arguments.save.is_dir():
            raise InputError(f"--save needs a file name, but {arguments.save} is a folder.")
        check_replaceable(arguments.save)
        make_folder(arguments.save.parent)
    names = ("fdr", "fpr", "model", "detector", "look", "groups", "confirmed", "out", "seed")
    options = {
        name: getattr(arguments, name) for name in (*names, "held_out", "device", "scheduler")
    }
    with _talking_on_stderr():
        result = detect(arguments.train, arguments.new, **options)
    if arguments.save is not None:
        result.detector.save(arguments.save)
    return _tell(result, arguments, arguments.save)


def score(arguments: argparse.Namespace) -> int:
    from ood_lib.features.extraction import extracting_on
    from ood_lib.screening.calibrated import CalibratedDetector
    from ood_lib.support.plugins import imported

    options = {name: getattr(arguments, name) for name in ("fdr", "fpr", "groups", "out")}
    with _talking_on_stderr(), extracting_on(arguments.scheduler):
        for reference in arguments.code:
            imported(reference)
        detector = CalibratedDetector.load(arguments.detector, arguments.device)
        result = detector.score(arguments.new, **options)
    if arguments.out is None and not arguments.json:
        sys.stdout.buffer.write(result.to_csv().encode("utf-8", "backslashreplace"))
    return _tell(result, arguments)


def export(arguments: argparse.Namespace) -> int:
    from ood_lib.screening.calibrated import CalibratedDetector

    with _talking_on_stderr():
        CalibratedDetector.load(arguments.detector, "cpu").export(arguments.out)
    print(f"Exported: {arguments.out}")
    return 0


def _tell(result: Detection, arguments: argparse.Namespace, saved: Path | None = None) -> int:
    from ood_lib.support.storage import to_json

    out, lines = arguments.out, [result.verdict]
    if out is not None:
        lines += [f"Scores: {out / 'scores.csv'}", f"Report: {out / 'report.html'}"]
    if saved is not None:
        lines.append(f"Detector: {saved}")
    print("\n".join(lines), file=sys.stderr if arguments.json or out is None else sys.stdout)
    if arguments.json:
        print(to_json(result.summary(out)))
    return EXIT_CODES[result.outcome] if arguments.exit_code else 0


def history(arguments: argparse.Namespace) -> int:
    from ood_lib.support.storage import check_replaceable, write_atomically
    from ood_lib.viz.history import SOFTWARE, history

    if arguments.out.suffix.lower() != ".png":
        raise InputError(f"--out names the figure's file, not {arguments.out}. End it in .png.")
    check_replaceable(arguments.out, SOFTWARE.encode())
    found = history(arguments.folders)
    write_atomically(arguments.out, found._repr_png_())
    print(f"{found!r}\nFigure: {arguments.out}")
    return 0


def list_all(_: argparse.Namespace) -> int:
    from ood_lib.study.inventory import inventory

    for title, entries in inventory().items():
        print(title)
        print("".join(f"  {name:25} {about}\n" for name, about in entries.items()))
    return 0


def lab(arguments: argparse.Namespace) -> int:
    from ood_lib.runner.lab import open_lab

    open_lab(arguments.dir, arguments.port, not arguments.no_browser, not arguments.no_solutions)
    return 0
