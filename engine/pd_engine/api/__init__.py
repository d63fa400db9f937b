"""The OpenAI API, and the two hops of a disaggregated request."""
