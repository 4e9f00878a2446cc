"""The environment variables by which one of our processes instructs those that it starts."""

ASKED = "OOD_LIB_ASKED"  # the names that -p set, which papermill cannot tell from a params file's
DRY_RUN = "OOD_LIB_DRY_RUN"  # the file to which Run writes what it needs
JOBS = "OOD_LIB_JOBS"  # over how many processes a notebook spreads its settings and seeds
SCHEDULER = "OOD_LIB_SCHEDULER"  # or over which cluster
SLOT = "OOD_LIB_SLOT"  # numbers the processes that run side by side, so that each takes another GPU
