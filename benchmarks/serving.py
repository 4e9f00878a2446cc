"""The exported file beside the library: its decisions, start-up, memory and time for an image.

python benchmarks/serving.py [PYTHON]

PYTHON runs the exported file, and needs only onnxruntime, numpy and pillow. Each side gets one
thread and a process of its own. Half of the later photos are of a kind that is not known.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import save, show
from real_sets import classes_of, sides

from ood_lib import detect

KNOWN, LATER, RATE = 300, 200, 0.05
START = {
    "library": f"""
from ood_lib import CalibratedDetector
detector = CalibratedDetector.load("detector.safetensors")
def is_flagged(file):
    return detector.score(open(file, "rb"), fpr={RATE}).flagged[0]
""",
    "exported": f"""
import numpy as np, onnxruntime
from PIL import Image
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
gate = onnxruntime.InferenceSession("gate.onnx", options)
size = gate.get_inputs()[0].shape[1:3]
def is_flagged(file):
    image = Image.open(file).convert("RGB").resize(size, Image.BICUBIC)
    return gate.run(["p_value"], {{"images": np.array([image])}})[0][0] <= {RATE}
""",
}
# Linux's VmHWM, since ru_maxrss would hand down this process's peak.
MEASURE = """
ready = time.process_time()
flags = [bool(is_flagged(file)) for file in sys.argv[1:]]
each = (time.process_time() - ready) / len(flags)
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1000
print(json.dumps([flags, {"start_s": ready, "peak_mb": peak, "ms_an_image": 1000 * each}]))
"""


def served(way: str, python: str, files: list[Path], folder: str) -> tuple[list[bool], dict]:
    program = f"import json, sys, time{START[way]}{MEASURE}"
    variables = os.environ | {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
    command = [python, "-c", program, *files]
    return json.loads(subprocess.check_output(command, cwd=folder, env=variables))


if __name__ == "__main__":
    cache = tempfile.TemporaryDirectory()  # or the library would find the later photos' features
    os.environ["OOD_LIB_CACHE"] = cache.name
    known, unknown, _ = sides("flowers", seed=0)
    train, later = known[:KNOWN], known[KNOWN:][: LATER // 2] + unknown[: LATER // 2]
    detector = detect(train, later[:1], labels=classes_of(train)).detector
    pythons = {"library": sys.executable, "exported": [*sys.argv[1:], sys.executable][0]}
    with tempfile.TemporaryDirectory() as folder:
        detector.save(Path(folder, "detector.safetensors"))
        detector.export(gate := Path(folder, "gate.onnx"))
        size = gate.stat().st_size / 1e6
        found = {way: served(way, python, later, folder) for way, python in pythons.items()}
    rows = [
        {"way": way, "flags": sum(flags), "agrees": np.mean(np.equal(flags, found["library"][0]))}
        | cost
        | {"file_mb": size if way == "exported" else np.nan}
        for way, (flags, cost) in found.items()
    ]
    show(save("serving", rows))
