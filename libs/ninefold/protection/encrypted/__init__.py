"""The level `encrypted`: each partner contributes a few scores for a person, and the lead trains at home.

`training` holds both roles. `layer` is the protocol that fits and applies a partner's layer, on the matrix `products`
that `packing` and `bfv` encrypt. `inputs` and `targets` are what the two parties put into it, and `scores` is what the
lead gets out.
"""
