"""The level `encrypted`: BlindFL's MatMul source layer (Fu et al., SIGMOD 2022), over one partner's features.

The layer's weights are the sum of two shares, one at each party. `ends` holds the protocol, `source` the partner's
inputs, `packing` the matrices as polynomials, and `bfv` the encryption.
"""
