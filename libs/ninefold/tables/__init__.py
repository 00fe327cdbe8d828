"""Reads users' data sets (files, streams and decision logs) into Arrow tables."""
