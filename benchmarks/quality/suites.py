"""The data sets of each benchmark suite.

`NAME@150` trains on 150 rows of `NAME`. `generated16` is synthetic data with 16 classes.
"""

from typing import Literal

SuiteName = Literal["main", "few-rows", "many-classes", "regression"]

SUITES: dict[SuiteName, list[str]] = {
    "main": [
        "gisette_6000x1000",
        "mnist49",
        "madelon",
        "musk2",
        "pcmac",
        "dexter",
        "arcene",
        "mfeat",
    ],
    "few-rows": [
        "leukemia",
        "arcene@100",
        "dexter@200",
        "pcmac@150",
        "gisette_6000x1000@100",
        "dorothea@200",
        "mice_snp@200",
        "generated2@150",
    ],
    "many-classes": ["mfeat@500", "mice_snp", "generated10", "generated16", "generated26"],
    "regression": ["ames", "communities"],
}
