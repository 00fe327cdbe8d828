class Unsealed:
    """In place of a conversation's seal, where a test reads or makes its chunks."""

    def seal(self, route, receiver, data):
        return bytes(data)

    open = seal
