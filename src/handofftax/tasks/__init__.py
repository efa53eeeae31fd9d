"""Episodes, their graders, and the agent that works through them."""
