"""What several routes share in calling a model: setting up, probes, runs and trials."""
