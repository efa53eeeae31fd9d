"""The SQLite file that keeps every call."""

from handofftax.jobs.study.calls import CallLog, Overflow
from handofftax.jobs.study.grades import GradedRun, GradeLog
from handofftax.jobs.study.study import CALIBRATION, DEFAULT_CONFIG, Study

__all__ = ["CALIBRATION", "DEFAULT_CONFIG", "CallLog", "GradeLog", "GradedRun", "Overflow", "Study"]
