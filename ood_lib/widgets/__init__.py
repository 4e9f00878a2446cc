"""Interactive figures for JupyterLab. End a cell with one to show it.

Where widgets cannot run (an exported page, a notebook without its kernel), each leaves a figure.

Where a widget has one figure, ``save("figure.pdf")`` keeps it as it stands.

- playground(data, model, seed): boundaries and disagreement in the plane; the only one that trains
- epoch_slider(reto, is_ood): curves, scores and AUROC at one epoch
- threshold_explorer(scores, is_ood, images): the counts and images at one threshold
- image_inspector(detector, setting): each member's prediction, and the nearest training images
- table_explorer(results, compare): any metric against any column, with error bars
- review(result, path): mark the flagged images of ``detect``
- kept_results(folder): the tables that come with ood_lib, or your own runs
"""

from ood_lib.widgets.browser import KeptResults as kept_results
from ood_lib.widgets.epochs import EpochSlider as epoch_slider
from ood_lib.widgets.inspector import ImageInspector as image_inspector
from ood_lib.widgets.plane import Playground as playground
from ood_lib.widgets.review import Review as review
from ood_lib.widgets.table import TableExplorer as table_explorer
from ood_lib.widgets.threshold import ThresholdExplorer as threshold_explorer

__all__ = [
    "epoch_slider",
    "image_inspector",
    "kept_results",
    "playground",
    "review",
    "table_explorer",
    "threshold_explorer",
]
