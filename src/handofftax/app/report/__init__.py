"""Terminal text, the HTML report, and figures."""
