"""Evidence into a `Profile`, and a `Profile` into a `Plan`."""
