"""What people read of a job, the same in the terminal and in the console."""
