"""How a kind of job shows its section of the report."""


class Presenter:
    pass
