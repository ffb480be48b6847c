# The reference for Switch and NLLB, whose blocks are wrong in transformers 5.17.
# Bazel creates it when a target first needs it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.10.0
  - transformers=4.57.6
  - numpy=2.5.4
