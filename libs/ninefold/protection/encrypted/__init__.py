"""The level `encrypted`: each partner contributes a few scores for a person, and the lead trains at home.

`training` holds both roles of training, and `model` both roles of scoring. They go through `exchange`, which runs the
protocol in `layer` on the matrix `products` that `packing` and `bfv` encrypt. `inputs` and `targets` are what the two
parties put into a layer, and `scores` is what the lead gets out.
"""
