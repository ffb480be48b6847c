apiVersion: v2
name: moegate
description: Routers and expert services for the MoE layers of one model
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
