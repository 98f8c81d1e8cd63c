"""The picture a person expects of each kind of data."""
