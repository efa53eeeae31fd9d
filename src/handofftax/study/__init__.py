"""The store of a study, its upgrades, and the sessions and budgets of the jobs that fill it."""
