"""The task `recall`: two towers, of which the user's spans the parties. All of this is the lead's.

A partner's side is that of any other task. The top's outputs are the user's vector, to which `towers` adds the items
that the person already has.
"""
