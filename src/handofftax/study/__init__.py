"""The SQLite file that keeps every call."""

from handofftax.study.calls import CallLog, Overflow
from handofftax.study.grades import GradeLog, Outcome
from handofftax.study.study import CALIBRATION, DEFAULT_CONFIG, Study

__all__ = ["CALIBRATION", "DEFAULT_CONFIG", "CallLog", "GradeLog", "Outcome", "Overflow", "Study"]
