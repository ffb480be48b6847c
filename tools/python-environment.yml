# The reference implementation that tests and benchmarks compare against, with
# the oldest transformers that the package allows.
# Bazel creates it when a target first needs it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.10.0
  - transformers=5.17.0
  - accelerate=1.13.0
  - safetensors=0.8.0
  - numpy=2.5.4
  - grpcio=1.78.1
  - protobuf=6.33.5
  - matplotlib-base=3.11.2
  - starlette=1.6.0
  - uvicorn=0.54.0
  - pydantic=2.14.1
  - prometheus_client=0.26.0
  - openai=2.29.0
  - pytest=9.1.1
  - mypy=1.20.0
  - types-protobuf=7.34.1.20260518
  - pip=26.2.1
  - setuptools=84.0.0
  - pip:
      - peft==0.22.0  # the one on conda-forge is too old for transformers
