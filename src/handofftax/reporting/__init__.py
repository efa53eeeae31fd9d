"""Results in words and blocks; and the terminal, the notebook and the page, which show them."""
