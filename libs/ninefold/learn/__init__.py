"""Split learning: features, the network, and each role's side of training and prediction.

Start with `lead` and `partner`, which hold the training protocol, and `prediction`.
"""
