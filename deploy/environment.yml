# What the deployment tests run. Bazel creates it when a target first needs it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - bubblewrap=0.11.1
  - coredns=1.8.4
  - docker-compose=5.5.1
  - etcd=3.4.16
  - kubernetes-client=1.34.3
  - kubernetes-helm=4.2.0
  - kubernetes-server=1.34.3
  - prometheus=2.34.0
