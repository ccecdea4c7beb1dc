"""Synthetic genotypes with known causal columns, for the demo."""

from collections.abc import Iterator

import numpy as np

from streamsel.typing import Array

_BASES = "ACGT"
_MAJOR_EFFECTS = (3.2, 2.8, 2.4, 2.0)  # Coefficients on the log-odds of the trait.
_MINOR_EFFECTS = (0.7, 0.7, 0.6, 0.6)
_LINKAGE_PROBABILITY = 0.8


class Genotypes:
    """An iterable of `(group, columns)`: one group per position, one indicator column per base.

    The trait follows a logistic model of eight indicators, four with a major effect and four with
    a minor one. Each major position has a linked position earlier in the stream, which copies its
    base in 80% of the rows and becomes redundant when the major position arrives.

    Attributes
    ----------
    trait : uint8 array of shape (n_rows,)
        The binary target.
    causal_names : list of str
        Names of the columns with a major effect, in stream order.
    """

    def __init__(self, n_rows: int, n_positions: int, seed: int) -> None:
        self.n_positions = n_positions
        self._n_rows = n_rows
        self._seed = seed
        rng = np.random.default_rng(seed)
        n_major, effects = len(_MAJOR_EFFECTS), _MAJOR_EFFECTS + _MINOR_EFFECTS
        positions = np.sort(rng.choice(n_positions, n_major + len(effects), replace=False)).tolist()
        linked_positions = positions[:n_major]
        causal_positions = rng.permutation(positions[n_major:]).tolist()
        major_positions = causal_positions[:n_major]
        self._source_positions = dict(zip(linked_positions, major_positions, strict=True))
        causal_bases = rng.integers(len(_BASES), size=len(effects))
        log_odds = sum(
            effect * ((self._sample_bases(position) == base) - 1 / len(_BASES))
            for effect, position, base in zip(effects, causal_positions, causal_bases, strict=True)
        )
        self.trait = (rng.logistic(size=n_rows) < log_odds).astype(np.uint8)
        self.causal_names = [
            f"pos{position}_{_BASES[base]}"
            for position, base in sorted(zip(major_positions, causal_bases[:n_major], strict=True))
        ]

    def __iter__(self) -> Iterator[tuple[str, dict[str, Array]]]:
        for position in range(self.n_positions):
            bases = self._sample_bases(position)
            if position in self._source_positions:
                rng = np.random.default_rng([self._seed, position, 2])
                is_copied = rng.random(self._n_rows) < _LINKAGE_PROBABILITY
                source_bases = self._sample_bases(self._source_positions[position])
                bases = np.where(is_copied, source_bases, bases)
            group = f"pos{position}"
            yield group, {f"{group}_{letter}": bases == base for base, letter in enumerate(_BASES)}

    def _sample_bases(self, position: int) -> Array:
        """Return the base indices before linkage. They depend only on the seed and `position`."""
        rng = np.random.default_rng([self._seed, position, 1])
        return rng.integers(len(_BASES), size=self._n_rows, dtype=np.uint8)
