"""Every stored or transmitted format, with its versions. See docs/wire-format.md."""
