"""One file for each method, behind one interface."""

# A saved file opens only as a class that is defined, so all of ours are.
from ood_lib.detectors import registry as registry
