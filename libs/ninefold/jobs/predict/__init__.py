"""[predict]: scores rows with a model, in a job or live."""
