"""The files that users write, validated: the job file, a data set's registration and a party's settings."""
