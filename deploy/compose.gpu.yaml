# Puts the experts on the first GPU: docker compose -f compose.yaml -f compose.gpu.yaml up
x-gpu: &gpu
  image: moegate:cuda
  environment:
    MOEGATE_DEVICE: cuda:0
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  expert-0:
    <<: *gpu
    pull_policy: build
    build:
      context: .
      target: cuda
      additional_contexts: {package: ../bazel-bin/deploy}
  expert-1: *gpu
