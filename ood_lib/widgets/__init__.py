"""Interactive figures for JupyterLab. End a cell with one to show it.

Where widgets cannot run (an exported page, a notebook without its kernel), each leaves a figure.

``results`` is a notebook's results.csv as a DataFrame. ``save("figure.pdf")`` keeps a figure.

- playground(data, model, seed): boundaries and disagreement in the plane; the only one that trains
- epoch_slider(tracked_run(experiment)): curves, scores and AUROC at one epoch
- threshold_explorer(scores, is_ood, images): the counts and images at one threshold
- image_inspector(detector, setting): each member's prediction, and the nearest training images
- detector_ranking(results): one metric in one setting, with error bars
- ensemble_size, composition, resize_methods, training_variations(results): their notebooks' tables
- review(result, path): mark the flagged images of ``detect``
- kept_results(folder): the tables that come with ood_lib, or your own runs
"""

from ood_lib.widgets.batch_mix import Composition
from ood_lib.widgets.browser import KeptResults
from ood_lib.widgets.epochs import EpochSlider
from ood_lib.widgets.inspector import ImageInspector
from ood_lib.widgets.members import EnsembleSize
from ood_lib.widgets.plane import Playground
from ood_lib.widgets.ranking import Ranking
from ood_lib.widgets.resizing import ResizeMethods
from ood_lib.widgets.review import Review
from ood_lib.widgets.threshold import ThresholdExplorer
from ood_lib.widgets.variations import TrainingVariations

playground = Playground
epoch_slider = EpochSlider
threshold_explorer = ThresholdExplorer
image_inspector = ImageInspector
ensemble_size = EnsembleSize
composition = Composition
resize_methods = ResizeMethods
training_variations = TrainingVariations
detector_ranking = Ranking
kept_results = KeptResults
review = Review

__all__ = [
    "composition",
    "detector_ranking",
    "ensemble_size",
    "epoch_slider",
    "image_inspector",
    "kept_results",
    "playground",
    "resize_methods",
    "review",
    "threshold_explorer",
    "training_variations",
]
