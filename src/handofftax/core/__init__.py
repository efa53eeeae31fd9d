"""What every room shares. It imports none of them."""
