"""An estimate of the cost of fitting one fold and of predicting test rows with it.

A unit is about a nanosecond on one core. It depends only on sizes, so a limit on the cost gives the
same model on every machine.
"""

from typing import NamedTuple

from streamsel.models.cross_validation import FoldLimits


class FoldCost(NamedTuple):
    """The cost outside of the loops, of an additive iteration, and of a boosting round."""

    fixed: int
    per_iteration: int
    per_round: int

    @classmethod
    def from_sizes(
        cls, n_rows: int, n_bag_rows: int, n_test_rows: int, n_outputs: int, n_terms: int
    ) -> FoldCost:
        """Estimate the costs. `n_bag_rows` is the number of rows on which a tree is grown."""
        correlation_cost = n_rows * n_terms**2 // 12 + n_terms**3
        tree_cost = n_rows * (10 + 8 * n_outputs) + 5 * n_bag_rows * n_terms
        return cls(
            correlation_cost + (n_rows + n_test_rows) * n_outputs * (10 + n_terms // 5),
            n_rows * n_outputs * (10 + n_terms // 3),
            tree_cost + n_test_rows * (5 + n_outputs),
        )

    def restrict_limits(self, limits: FoldLimits, budget: int) -> FoldLimits:
        """Lower `limits` to fit `budget`. The additive model gets at least one iteration."""
        budget -= self.fixed
        n_iterations = min(limits.max_additive_iterations, max(1, budget // self.per_iteration))
        n_rounds = max(0, budget - n_iterations * self.per_iteration) // self.per_round
        return limits._replace(
            max_additive_iterations=n_iterations, max_rounds=min(limits.max_rounds, n_rounds)
        )

    def compute_total(self, n_iterations: int, n_rounds: int) -> int:
        """Return the cost of a fold."""
        return self.fixed + n_iterations * self.per_iteration + n_rounds * self.per_round
