"""The trainer fits, checkpoints and predicts. It never knows how bytes travel."""
