from . import metrics as metrics
from .data.settings import Setting as Setting
from .data.settings import load_setting as load_setting
from .detectors.ensemble import Ensemble as Ensemble
from .detectors.kernel_reto import KernelRETO as KernelRETO
from .detectors.knn import KNN as KNN
from .detectors.logit_scores import MSP as MSP
from .detectors.mahalanobis import Mahalanobis as Mahalanobis
from .detectors.registry import load as load
from .detectors.registry import make_detector as make_detector
from .detectors.registry import register_detector as register_detector
from .detectors.reto import RETO as RETO
from .detectors.shared.base import Detector as Detector
from .detectors.shared.classifiers import ClassifierDetector as ClassifierDetector
from .features.finding import frozen as frozen
from .screening.calibrated import CalibratedDetector as CalibratedDetector
from .screening.calibrated import calibrate as calibrate
from .screening.detect import detect as detect
from .support.errors import InputError as InputError
from .training.model import classifier as classifier
from .viz.comparing import compare_detectors as compare_detectors
from .viz.comparing import compare_results as compare_results
from .viz.history import history as history

__version__: str
