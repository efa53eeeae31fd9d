"""From evidence to advice: the workload, the bill, the forecast, the chooser and the trial."""
