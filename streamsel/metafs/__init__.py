"""MetaFS: ranking subsets of features. The only package that imports torch.

The paper's Feature Subset Sampler (FSS) is `SubsetSampler`, and its Meta Feature Estimator (MetaFE)
is `Hypernetwork`. `SubsetSearch` runs its three stages. Three terms are used throughout:

- A *feature* is what the sampler draws: a column, or a whole group of columns.
- An *input* is one value per row that a network reads. A feature is encoded as one or more
  consecutive inputs, and their number is its *width*.
- A *network* is the multilayer perceptron that is generated for one fold and one subset.

`encoding`, `pool_encoder`, `scoring` and `pool_ranker` connect the package to the rest of
streamsel. The other modules need only torch, NumPy and `data.splits`, so that they can be tested
and timed on a bare GPU host.
"""
