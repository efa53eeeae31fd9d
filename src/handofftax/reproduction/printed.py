"""The measurements that the paper prints: Tables 4 to 6, and the figures in the text of Sections 9 and 10."""

import numpy as np

from handofftax.theory import Formula, to_loss

PILOT_LOADS = (107, 2117, 8023, 31641, 63129)
PILOT_CALLS = 200
PILOT_FAILURES = {
    "arithmetic": (11, 10, 11, 7, 12),
    "format": (0, 1, 10, 13, 51),
    "strict": (11, 11, 20, 20, 59),
}
PILOT_STRICT_INTERVALS = ((0.025, 0.090), (0.020, 0.095), (0.060, 0.145), (0.060, 0.145), (0.225, 0.365))
PILOT_TOP_LOAD_PROBLEMS = {"format": (58, 33, 9), "strict": (53, 35, 12)}
"""The problems that failed never, once and twice."""

BASE_TOKENS, STEP_TOKENS, NOTE_TOKENS = 197, 398, 183
SCORED_SHARE, SCORED_IN_CHUNK = 0.9, 4.41
H_INC, H_BAL, H_JOINT = 0.026, 0.010, 0.067
CURVE_TERM = 0.172
HISTORY_FAILURE = 0.052
NOTE_FAILURES = {137: 0.032, 183: 0.020, 255: 0.018}

BINS = ((0, 2), (4, 6), (8, 10), (13, 16), (20, 25), (30, 36), (36, 45))
"""The seven of twelve bins that Table 5 prints, in thousands of tokens."""
BIN_MIDDLES = tuple(500 * (start + end) for start, end in BINS)
BIN_STEPS = (1200, 1500, 1100, 1403, 1393, 1509, 1073)
ALL_KINDS = (0.027, 0.071, 0.112, 0.185, 0.294, 0.598, 0.707)
ALL_KINDS_INTERVALS = (
    (0.015, 0.042),
    (0.055, 0.089),
    (0.087, 0.138),
    (0.154, 0.219),
    (0.253, 0.341),
    (0.543, 0.661),
    (0.646, 0.773),
)
STATIONARY = (0.021, 0.049, 0.066, 0.129, 0.227, 0.548, 0.682)
STOP_ONLY = (0.021, 0.048, 0.059, 0.104, 0.174, 0.452, 0.599)
CHAIN_STEPS = {1200: 0.033, 2200: 0.034}
LEDGER_CURVE = Formula(
    lambda loads: np.interp(loads, BIN_MIDDLES, to_loss(STATIONARY)), limit=to_loss(STATIONARY[-1])
)

LEDGERS = 100
PREDICTED = {20: (0.46, 0.61), 50: (0.01, 0.27), 100: (0.00, 0.07)}
"""The predicted success at each depth, for one agent and then for the chain."""
OBSERVED = {20: (0.50, 0.69), 50: (0.06, 0.24), 100: (0.00, 0.11)}
CROSSOVER = 10
