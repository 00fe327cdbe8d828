"""The task `recall`: a two-tower model, whose user tower spans the parties. Only the lead runs this code.

A partner does the same as in any other task. The top network's outputs are the user's vector, to which `towers` adds
the items that the person already has.
"""
