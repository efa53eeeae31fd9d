"""A task built from recordings: each step's right answer is the action that the agent took."""
