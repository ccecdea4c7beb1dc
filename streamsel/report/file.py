"""The report for a selection from a file."""

from functools import partial

from streamsel.api.files import summarize_selection
from streamsel.data.blocks import Block
from streamsel.data.table import Table
from streamsel.data.target import Target
from streamsel.gfsfs.selection import Selection
from streamsel.io.dataset import FileDataset
from streamsel.options import Options
from streamsel.ranking import Ranking
from streamsel.report.history import SelectionHistory
from streamsel.report.page import render_page
from streamsel.stats.row_structure import INDEPENDENT_ROWS, RowStructure, infer_fold_groups


def render_file_report(
    dataset: FileDataset,
    target: Target,
    options: Options,
    selection: Selection,
    ranking: Ranking | None,
) -> str:
    """Return the HTML report of `selection`, which was computed with `target` and `options`."""
    read_columns, structure = partial(_read_columns, dataset), INDEPENDENT_ROWS
    if selection.row_dependence and selection.features and target.groups is None:
        columns = list(read_columns(selection.features).values())
        structure = RowStructure(infer_fold_groups(columns, target))
    history = SelectionHistory(target, options, selection.events, read_columns, structure)
    return render_page(
        title=f"{dataset.target_name} in {dataset.path.name}",
        feature_table=summarize_selection(dataset, selection).to_text_table(),
        columns_seen=selection.columns_seen,
        history=history,
        ranking=ranking,
    )


def _read_columns(dataset: FileDataset, names: list[str]) -> dict[str, Block]:
    columns = Table(dataset.get_column_source(names)).read_all_columns()
    return {name: columns.get_column(index) for index, name in enumerate(names)}
