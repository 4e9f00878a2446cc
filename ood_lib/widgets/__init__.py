"""Interactive figures for JupyterLab. End a cell with one to show it.

Where widgets cannot run (an exported page, a notebook without its kernel), each leaves a figure.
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
