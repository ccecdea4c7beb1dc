"""Selection from one-hot encoded genotypes: each position is a group of four columns.

Run: python examples/genotypes.py
"""

import numpy as np

import streamsel

N_SAMPLES = 4000
N_POSITIONS = 500

rng = np.random.default_rng(0)
bases = rng.choice(list("ACGT"), size=(N_SAMPLES, N_POSITIONS))
# Position 20 is in linkage disequilibrium with the causal position 300.
bases[:, 20] = np.where(rng.random(N_SAMPLES) < 0.8, bases[:, 300], bases[:, 20])
log_odds = 2.5 * (bases[:, 300] == "G") - 2.0 * (bases[:, 410] == "T")
trait = rng.logistic(size=N_SAMPLES) < log_odds


def generate_groups():
    """Yield (group, columns) pairs lazily, so the full one-hot matrix is never in memory."""
    for position, column in enumerate(bases.T):
        yield f"pos{position}", {f"pos{position}_{base}": column == base for base in "ACGT"}


selection = streamsel.select(generate_groups(), trait)
print(selection)
for feature_name in ("pos20_G", "pos300_A", "pos7_C"):
    print(selection.explain(feature_name))

whole_group_selection = streamsel.select(generate_groups(), trait, whole_groups=True)
print("With whole positions:", ", ".join(whole_group_selection.features))
