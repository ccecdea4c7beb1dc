"""Buffers for groups whose columns are still arriving."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from streamsel.data.batch import Batch
from streamsel.data.blocks import Block, Columns
from streamsel.gfsfs.state import Feature, OpenGroupState


@dataclass(eq=False)
class OpenGroup:
    """A group's first columns, which are buffered so that their pairs can be tested.

    Attributes
    ----------
    names : dict of str to None
        The names of all its columns so far, as an ordered set.
    columns : dict of int to Block
        The values of `buffered_features`, by stream index.
    """

    name: str
    names: dict[str, None] = field(default_factory=dict)
    buffered_features: list[Feature] = field(default_factory=list)
    columns: dict[int, Block] = field(default_factory=dict)

    @classmethod
    def from_state(cls, state: OpenGroupState, columns: Mapping[int, Block]) -> OpenGroup:
        """Rebuild a group from its state, and from columns by stream index."""
        features = list(state.buffered_features)
        buffered = {feature.index: columns[feature.index].copy() for feature in features}
        return cls(state.name, dict.fromkeys(state.names), features, buffered)

    def get_state(self) -> OpenGroupState:
        """Return the stored form, which excludes `columns`."""
        return OpenGroupState(
            name=self.name, names=list(self.names), buffered_features=list(self.buffered_features)
        )

    def buffer_columns(self, columns: Columns, stream_indices: Sequence[int]) -> None:
        """Copy unscreened columns into the buffer."""
        for column, stream_index in enumerate(stream_indices):
            self.buffered_features.append(Feature(stream_index, columns.names[column], self.name))
            self.columns[stream_index] = columns.get_column(column).copy()

    def drain_buffer(self) -> tuple[Batch, list[int]]:
        """Empty the buffer, and return its columns as one segment with their stream indices."""
        features, self.buffered_features = self.buffered_features, []
        blocks = [self.columns.pop(feature.index) for feature in features]
        columns = Columns([feature.name for feature in features], blocks)
        batch = Batch(columns, [self.name], [len(features)], ["close"])
        return batch, [feature.index for feature in features]
