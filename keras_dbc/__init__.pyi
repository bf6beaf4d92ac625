# `lazy_loader` reads this file when the package is imported, and needs the imports to be relative.
from . import plots as plots
from .analysis.assessment import assess as assess
from .analysis.comparison import Comparison as Comparison
from .analysis.comparison import compare as compare
from .analysis.dbc import boundary_points as boundary_points
from .analysis.dbc import global_dbc as global_dbc
from .analysis.dbc import local_dbc as local_dbc
from .analysis.decision_rule import DecisionRule as DecisionRule
from .analysis.decision_rule import decision_rule as decision_rule
from .analysis.predictor import fold_models as fold_models
from .analysis.predictor import predictor as predictor
from .analysis.suspects import SuspectLabels as SuspectLabels
from .analysis.suspects import suspect_labels as suspect_labels
from .boundary.score import dbc_score as dbc_score
from .callbacks.dbc_callback import DBCCallback as DBCCallback
from .callbacks.early_stopping import DBCEarlyStopping as DBCEarlyStopping
from .results.assessment import Assessment as Assessment
from .results.dbc import GlobalDBC as GlobalDBC
from .results.dbc import LocalDBC as LocalDBC
from .results.report import Report as Report
from .utils.errors import DBCWarning as DBCWarning

__version__: str
