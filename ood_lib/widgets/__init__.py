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

from ood_lib.widgets.browser import KeptResults
from ood_lib.widgets.epochs import EpochSlider
from ood_lib.widgets.inspector import ImageInspector
from ood_lib.widgets.plane import Playground
from ood_lib.widgets.review import Review
from ood_lib.widgets.table import TableExplorer
from ood_lib.widgets.threshold import ThresholdExplorer

playground = Playground
epoch_slider = EpochSlider
threshold_explorer = ThresholdExplorer
image_inspector = ImageInspector
table_explorer = TableExplorer
kept_results = KeptResults
review = Review

__all__ = [
    "epoch_slider",
    "image_inspector",
    "kept_results",
    "playground",
    "review",
    "table_explorer",
    "threshold_explorer",
]
