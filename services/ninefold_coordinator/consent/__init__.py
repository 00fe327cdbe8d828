"""What a job may touch: registrations, standing rules and budgets."""
