"""Detection of dependent rows from all candidates together, and their tests under the result."""

from collections import Counter
from collections.abc import Collection, Mapping

import msgspec
import numpy as np

from streamsel.data.blocks import Block, Columns
from streamsel.gfsfs.candidates import EncodedCandidate, remove_duplicates
from streamsel.gfsfs.dependence_summary import count_corrections
from streamsel.gfsfs.multiple_testing import MultipleTestingState
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.gfsfs.screening.marginal import screen_columns
from streamsel.gfsfs.state import Candidate, DependenceCounts, DependenceState, EngineState
from streamsel.stats.dependence.repeated_rows import has_distinct_rows
from streamsel.stats.row_structure import RowStructure, infer_row_structure

_MIN_TIED_FRACTION = 0.25  # Fewer candidates with repeated values are derived from a few columns.
_MAX_CHANCE_FRACTION = 0.04  # Of the candidates, which may appear serially dependent by chance.


def check_distinct_rows(
    dependence: DependenceState, candidates: Collection[EncodedCandidate], discretizer: Discretizer
) -> DependenceState:
    """Return `dependence`, with `has_distinct_rows` set if `candidates` show that."""
    if dependence.has_distinct_rows or not candidates:
        return dependence
    columns = [block for e in sorted(candidates, key=lambda e: e.index) for block in e.values]
    is_distinct = has_distinct_rows(
        columns, discretizer.target.training_rows, discretizer.tester.classes
    )
    return msgspec.structs.replace(dependence, has_distinct_rows=is_distinct)


def find_new_structure(
    dependence: DependenceState, candidates: Collection[EncodedCandidate], discretizer: Discretizer
) -> RowStructure | None:
    """Return the structure that `candidates` show, if it has more dependence than the known one."""
    kinds = Counter(encoded.candidate.dependence for encoded in candidates)
    is_serial = kinds["serial"] > _MAX_CHANCE_FRACTION * len(candidates)
    has_ties = kinds["repeated_values"] > _MIN_TIED_FRACTION * len(candidates)
    if dependence.has_distinct_rows and not (has_ties or is_serial):
        return None
    unique = remove_duplicates(candidates)
    columns = [block for encoded in unique for block in encoded.values]
    structure = infer_row_structure(
        discretizer.structure,
        [] if dependence.has_distinct_rows else columns,
        [e.values[0] for e in unique if has_ties and e.candidate.dependence == "repeated_values"],
        columns if is_serial else [],
        discretizer.target,
        discretizer.tester,
    )
    return None if structure is discretizer.structure else structure


def repeat_marginal_tests(
    state: EngineState, columns: Mapping[int, Block], discretizer: Discretizer, has_new_groups: bool
) -> EngineState:
    """Return `state` with each candidate screened again by `discretizer`, which has the structure.

    The rejected columns cannot be, so only the candidates remain significant in the histogram.
    """
    selector, counts = state.get_selector_state(), DependenceCounts()
    previous = {c.features: c for c in (*state.members, *selector.candidates)}
    candidates = [
        _repeat_test(candidate, columns, discretizer, counts)
        for _, candidate in sorted(previous.items())
    ]
    multiple_testing = MultipleTestingState(state.options, state.p_value_histogram)
    multiple_testing.replace_significant_tests(c.p_value for c in candidates if not c.pinned)
    return msgspec.structs.replace(
        state,
        p_value_histogram=multiple_testing.get_histogram(),
        selector=msgspec.structs.replace(selector, candidates=candidates),
        dependence=msgspec.structs.replace(
            state.dependence,
            counts=counts,
            block_length=discretizer.structure.block_length,
            n_detections=state.dependence.n_detections + has_new_groups,
        ),
    )


def _repeat_test(
    candidate: Candidate,
    columns: Mapping[int, Block],
    discretizer: Discretizer,
    counts: DependenceCounts,
) -> Candidate:
    features = candidate.features
    values = Columns([f.name for f in features], [columns[f.index] for f in features])
    screening = screen_columns(values, discretizer, np.array([0, 2]) if len(values) > 1 else None)
    count_corrections(counts, screening)
    if screening.interactions is not None:
        # The new p-value lacks the correction for the other pairs of the group.
        p_value = max(candidate.p_value, screening.interactions.p_values.item(0))
        return msgspec.structs.replace(candidate, p_value=p_value)
    retested = screening.create_candidate(0, features[0], pinned=candidate.pinned)
    return msgspec.structs.replace(retested, is_linear=candidate.is_linear)
