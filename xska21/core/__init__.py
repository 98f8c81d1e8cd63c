"""The data model, units, array back end, chunk patterns, method registry and provenance."""
