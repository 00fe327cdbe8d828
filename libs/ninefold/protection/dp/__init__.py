"""The level `dp`: split learning on randomised labels."""
