"""GFSFS, online group feature selection: stateless `screening`, then the stages in `engine`."""
