"""The bus: how the services of one party talk. Kafka in a cluster, or a broker inside `ninefold up`."""
