"""Publishing the columns of a file as one complete job."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from streamsel.client.publisher import Publisher
from streamsel.data.target import Target
from streamsel.io.dataset import FileDataset
from streamsel.io.file_target import get_row_arguments
from streamsel.io.grouping import get_group_labels
from streamsel.migration import PUBLISH_FINGERPRINT_FORMAT
from streamsel.options import DEFAULT_SEED, Options
from streamsel.typing import ProgressCallback


def publish_dataset(
    dataset: FileDataset,
    target: Target,
    groups: Mapping[str, str],
    options: Options,
    *,
    bootstrap: str,
    job: str,
    subset_size: int | None = None,
    pinned: Iterable[str] | None = None,
    progress: ProgressCallback | None = None,
) -> None:
    """Publish the target, the `pinned` columns and the other features, and finish the job.

    `target` is the result of `create_file_target`. The call is idempotent, so an interrupted one
    can be repeated with the same arguments.
    """
    pinned_names = sorted(dataset.resolve_feature_names(pinned), key=dataset.feature_names.index)
    other_names = [name for name in dataset.feature_names if name not in pinned_names]
    producer = _derive_producer_name(dataset, groups, pinned_names)
    with Publisher(bootstrap, job=job, producer=producer) as publisher:
        publisher.set_target(
            dataset.y,
            subset_size=subset_size,
            seed=dataset.row_options.seed,
            **get_row_arguments(target),
            **msgspec.structs.asdict(options),
        )
        if pinned_names:
            publisher.pin(dataset.get_column_source(pinned_names))
        publisher.publish_table(
            dataset.get_column_source(other_names), get_group_labels(other_names, groups), progress
        )
        publisher.finish()


def _derive_producer_name(
    dataset: FileDataset, groups: Mapping[str, str], pinned_names: Sequence[str]
) -> str:
    """Hash the file's size and modification time, and the arguments that determine its messages.

    Workers deduplicate by producer name, and a publish may be repeated after an upgrade, so the
    hashed text has a fixed format. Row options add to it only if they differ from their defaults.
    """
    fingerprint = PUBLISH_FINGERPRINT_FORMAT.format(
        status=dataset.path.stat(),
        options=dataset.read_options,
        groups=dict(groups),
        pinned_names=list(pinned_names),
    )
    row_options = dataset.row_options
    if row_options.column_names or row_options.test_fraction or row_options.seed != DEFAULT_SEED:
        fingerprint += repr((row_options.column_names, row_options.test_fraction, row_options.seed))
    return f"publish-{hashlib.sha256(fingerprint.encode()).hexdigest()[:16]}"
