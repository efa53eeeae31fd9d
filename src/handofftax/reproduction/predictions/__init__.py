"""The six falsifiable predictions of the paper's Section 8.4, each as an experiment on held-out episodes."""
