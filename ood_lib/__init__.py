"""Out-of-distribution detection in images.

``__init__.pyi`` lists the public names. They load on first use, so that importing the package
does not import torch.
"""

import os

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# An idle OpenMP thread spins for milliseconds, on the core that its partner needs while another
# program is busy. OpenMP reads these when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")
