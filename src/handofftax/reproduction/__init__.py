"""The paper, recomputed from what it prints, and its two experiments as protocols to run again."""
