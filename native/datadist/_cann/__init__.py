"""LLM-DataDist's engine, built on an Endpoint. `datadist.v2` and `datadist.wrapper` both drive it.

Everything here fails by raising DataDistError with the cause.
"""
