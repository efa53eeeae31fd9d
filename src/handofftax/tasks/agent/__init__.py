"""The architectures, as short async functions. They see one callable model, and hold no resume logic."""
