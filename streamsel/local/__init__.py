"""The development broker, and the supervisor of `streamsel up`."""
