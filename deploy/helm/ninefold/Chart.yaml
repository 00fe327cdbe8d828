apiVersion: v2
name: ninefold
description: One party of Ninefold, which matches, trains and predicts across organisations without handing over the data
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
