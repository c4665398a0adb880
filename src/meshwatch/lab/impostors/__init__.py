"""Faulty agents, adapters and resolvers, each run as an outside program."""
