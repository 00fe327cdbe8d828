"""[tally]: a toy kind of job, in which the lead learns the total of the partner's amounts over the matched rows."""
