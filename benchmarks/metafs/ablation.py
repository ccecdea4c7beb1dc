"""The paper's ablation: the search without its hypernetwork, and without its sampler."""

from pathlib import Path

from benchmarks.metafs.workloads import IMAGE_DATASETS, Workload, average_splits, list_workloads
from benchmarks.quality.scoring import map_in_processes
from benchmarks.report import print_table
from streamsel.metafs.first_layer import MaskedFirstLayer

_N_UNIFORM_SUBSETS = 1000


def report_ablation(data_directory: Path, splits: int = 3) -> None:
    """Print macro F1. The plain network shares its weights across subsets, and masks inputs."""
    workloads = list_workloads(data_directory, IMAGE_DATASETS, splits)
    mean_scores = average_splits(map_in_processes(_score_variants, workloads), splits)
    rows = (
        [name, *(f"{score:.4f}" for score in scores)]
        for name, scores in zip(IMAGE_DATASETS, mean_scores, strict=True)
    )
    print_table(["Data", "Both", "Sampler, plain network", "Hypernetwork, uniform sampling"], rows)


def _score_variants(workload: Workload) -> list[float]:
    full_search = workload.create_search()
    full_search.run_training()

    plain_search = workload.create_search()
    plain_search.trainer.first_layer = MaskedFirstLayer()
    # Frozen at zero, so the generated parameters do not depend on the subset.
    plain_search.trainer.hypernetwork.learner_weight.requires_grad_(False)
    plain_search.run_training()

    uniform_search = workload.create_search()
    uniform_search.run_pretraining()
    uniform_search.trainer.sampler.subset_size = workload.subset_size

    rankings = [
        full_search.rank_subsets(top=1),
        plain_search.rank_subsets(top=1),
        uniform_search.rank_subsets(top=_N_UNIFORM_SUBSETS // 2),  # It scores 2 * top subsets.
    ]
    return [
        workload.score_columns(workload.pool_indices[ranked.subsets[0].numpy()])
        for ranked in rankings
    ]
