"""The stateless half of GFSFS: tests of columns against the target."""
