"""Linear maps over bits, by tables; and with them, products in GF(2^128) modulo x^128 + x^7 + x^2 + x + 1."""

import numpy as np

from ninefold.crypto.cmac import Blocks


class LinearMap:
    """Takes a string of bits to the XOR of the images of those that are set."""

    def __init__(self, images: Blocks) -> None:
        """`images` has a row for each bit, the lowest first, and a whole number of bytes of them."""
        by_byte = images.reshape(-1, 8, images.shape[-1])
        self._tables = np.zeros((len(by_byte), 256, images.shape[-1]), np.uint64)
        for bit in range(8):
            self._tables[:, 1 << bit : 2 << bit] = self._tables[:, : 1 << bit] ^ by_byte[:, bit, None]

    def __call__(self, strings: Blocks) -> Blocks:
        octets = np.ascontiguousarray(strings).view(np.uint8).reshape(len(strings), len(self._tables))
        total = np.zeros((len(strings), self._tables.shape[-1]), np.uint64)
        for table, column in zip(self._tables, octets.T, strict=True):
            total ^= table.take(column, axis=0)
        return total


def doublings(elements: Blocks) -> Blocks:
    """The elements times 1, x, x², … x^127, along a new first axis."""
    products = np.empty((128, *elements.shape), np.uint64)
    low, high = elements[..., 0], elements[..., 1]
    for product in products:
        product[..., 0], product[..., 1] = low, high
        low, high = (low << 1) ^ (high >> 63) * 0x87, (high << 1) | (low >> 63)
    return products


def multiplier(factor: Blocks) -> LinearMap:
    """`factor` is an array of one block."""
    return LinearMap(doublings(factor)[:, 0])
